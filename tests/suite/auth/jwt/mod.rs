//! JWTs, and the rotation of their keys.

#[cfg(feature = "mcp")]
mod mcp;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use crate::support::common::*;
use crate::support::mock_http::{Answer, Mock};
use crate::support::probes::{CARD, get};

const SHARED_SECRET: &[u8] = b"a secret that anyone who reads the key set knows";

struct Key {
    id: &'static str,
    private: EncodingKey,
    public_pem: String,
}

impl Key {
    fn new(id: &'static str) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let private = EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap();
        Self {
            id,
            private,
            public_pem: pair.public_key_pem(),
        }
    }

    fn set(&self) -> String {
        let mut jwk = Jwk::from_encoding_key(&self.private, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.id.into());
        let shared = json!({"kty": "oct", "kid": "shared", "alg": "HS256", "k": BASE64.encode(SHARED_SECRET)});
        json!({"keys": [shared, jwk]}).to_string()
    }

    fn sign(&self, changes: Value) -> String {
        sign(Algorithm::ES256, self.id, &self.private, changes)
    }
}

/// Good claims with `changes`, where null removes one.
fn claims(changes: Value) -> Value {
    let mut claims = json!({"sub": "ann", "iss": "issuer", "aud": "agent", "exp": in_hours(1)});
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}

fn in_hours(hours: i64) -> i64 {
    jsonwebtoken::get_current_timestamp() as i64 + hours * 3600
}

fn sign(algorithm: Algorithm, key_id: &str, key: &EncodingKey, changes: Value) -> String {
    let mut header = Header::new(algorithm);
    header.kid = Some(key_id.into());
    jsonwebtoken::encode(&header, &claims(changes), key).unwrap()
}

#[tokio::test]
async fn a_stream_ends_when_its_jwt_expires_and_a_new_one_takes_over() {
    let key = Key::new("one");
    let launch = Launch::new()
        .file("keys.json", key.set())
        .env("A2AD_JWKS", "keys.json");
    let server = launch.start(&["--jwt-issuer", "issuer", "--jwt-audience", "agent"]);
    let lasting = server.client().with_token(&key.sign(json!({})));
    let id = lasting.submit(say("hold")).await.unwrap();
    // It is good for as long as the leeway lasts.
    let mut stream = eventually("it has subscribed", async || {
        let expiring = server
            .client()
            .with_token(&key.sign(json!({"exp": in_hours(0) - 3})));
        expiring.subscribe(&id).await.ok()
    })
    .await;
    stream.next().await;
    assert_eq!(
        stream.try_next().await.unwrap_err().reason,
        "UNAUTHENTICATED"
    );
    assert_eq!(
        state(&lasting.subscribe(&id).await.unwrap().next().await),
        "WORKING"
    );
}

fn serve(launch: Launch, key_set: &str) -> Server {
    let launch = launch.env("NO_PROXY", "*").env("A2AD_JWKS", key_set);
    launch.start(&[
        "--jwt-issuer",
        "issuer",
        "--jwt-audience",
        "agent",
        "--",
        "sh",
        "-c",
        "echo $A2A_CALLER",
    ])
}

async fn caller(server: &Server, token: &str) -> Result<String, Failure> {
    let task = server.client().with_token(token).send(say("")).await?;
    Ok(text(artifact(&task, "output")).trim().to_owned())
}

#[tokio::test]
async fn only_a_good_jwt_gets_in() {
    let key = Key::new("one");
    let server = serve(
        super::with_tokens(Launch::new()).file("keys.json", key.set()),
        "keys.json",
    );
    let scheme = get(&server, CARD, &[]).await.json()["securitySchemes"]["bearer"].take();
    assert_eq!(scheme["httpAuthSecurityScheme"]["bearerFormat"], "JWT");
    for (token, name) in [
        (key.sign(json!({})), "ann"),
        (
            key.sign(json!({"sub": "cy", "aud": ["other", "agent"], "nbf": in_hours(-1)})),
            "cy",
        ),
        (key.sign(json!({"aud": null, "client_id": "agent"})), "ann"),
        ("bob-secret".into(), "bob"),
    ] {
        assert_eq!(caller(&server, &token).await.unwrap(), name);
    }

    let encode = |json: Value| BASE64.encode(json.to_string());
    let hmac = |id, secret| {
        sign(
            Algorithm::HS256,
            id,
            &EncodingKey::from_secret(secret).unwrap(),
            json!({}),
        )
    };
    let good = key.sign(json!({}));
    let [header, payload, signature] = good.split('.').collect::<Vec<_>>()[..] else {
        panic!("{good}")
    };
    for (case, token, says) in [
        ("expired", key.sign(json!({"exp": in_hours(-1)})), "expired"),
        (
            "early",
            key.sign(json!({"nbf": in_hours(1)})),
            "not valid yet",
        ),
        (
            "wrong audience",
            key.sign(json!({"aud": "other"})),
            "another audience",
        ),
        (
            "wrong issuer",
            key.sign(json!({"iss": "other"})),
            "another issuer",
        ),
        (
            "bound to a key",
            key.sign(json!({"cnf": {"jkt": "x"}})),
            "`cnf`",
        ),
        ("no expiry", key.sign(json!({"exp": null})), "lacks"),
        ("no audience", key.sign(json!({"aud": null})), "lacks"),
        (
            "another client",
            key.sign(json!({"aud": null, "client_id": "other"})),
            "`client_id`",
        ),
        (
            "our client, for another audience",
            key.sign(json!({"aud": ["other"], "client_id": "agent"})),
            "another audience",
        ),
        (
            "no audience in the list",
            key.sign(json!({"aud": []})),
            "another audience",
        ),
        (
            "ES512",
            format!("{}.{payload}.{signature}", encode(json!({"alg": "ES512"}))),
            "signed with ES512",
        ),
        ("no issuer", key.sign(json!({"iss": null})), "lacks"),
        ("no subject", key.sign(json!({"sub": null})), "`sub`"),
        ("empty subject", key.sign(json!({"sub": ""})), "`sub`"),
        (
            "subject of two lines",
            key.sign(json!({"sub": "a\nb"})),
            "`sub`",
        ),
        ("subject is a number", key.sign(json!({"sub": 7})), "claim"),
        ("expiry is text", key.sign(json!({"exp": "never"})), "claim"),
        ("start is text", key.sign(json!({"nbf": "soon"})), "claim"),
        ("wrong key", Key::new("one").sign(json!({})), "not signed"),
        (
            "altered",
            format!(
                "{header}.{}.{signature}",
                encode(claims(json!({"sub": "bob"})))
            ),
            "not signed",
        ),
        (
            "signature cut off",
            format!("{header}.{payload}."),
            "not signed",
        ),
        (
            "unsigned",
            format!("{}.{payload}.", encode(json!({"alg": "none"}))),
            "signed",
        ),
        (
            "HS256 with the public key",
            hmac("one", key.public_pem.as_bytes()),
            "not signed",
        ),
        (
            "HS256 with a listed secret",
            hmac("shared", SHARED_SECRET),
            "not signed",
        ),
    ] {
        let refused = caller(&server, &token).await.expect_err(case);
        assert!(
            refused.reason == "UNAUTHENTICATED" && refused.message.contains(says),
            "{case}: {refused:?}"
        );
    }
}

#[tokio::test]
async fn an_rsa_key_works_with_its_own_algorithm_only() {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let key = EncodingKey::from_rsa_pem(pair.serialize_pem().as_bytes()).unwrap();
    let set = json!({"keys": [Jwk::from_encoding_key(&key, Algorithm::RS256).unwrap()]});
    let server = serve(
        Launch::new().file("keys.json", set.to_string()),
        "keys.json",
    );
    let public = EncodingKey::from_secret(pair.public_key_raw()).unwrap();
    for (algorithm, key, error) in [
        (Algorithm::RS256, &key, ""),
        (Algorithm::PS256, &key, "UNAUTHENTICATED"),
        (Algorithm::HS256, &public, "UNAUTHENTICATED"),
    ] {
        let answer = caller(&server, &sign(algorithm, "any", key, json!({}))).await;
        assert_eq!(
            answer.err().unwrap_or_default().reason,
            error,
            "{algorithm:?}"
        );
    }
}

/// `publish` replaces the key set, which holds `old` at first.
async fn rotate(server: &Server, old: &Key, publish: impl Fn(String)) {
    let new = Key::new("new");
    let (old_token, new_token) = (old.sign(json!({})), new.sign(json!({})));
    eventually("the old key works", async || {
        caller(server, &old_token).await.ok()
    })
    .await;
    assert_eq!(
        caller(server, &new_token).await.unwrap_err().reason,
        "UNAUTHENTICATED"
    );

    let warnings = || server.log().matches("cannot read the key set").count();
    let before = warnings();
    publish("half a fi".into());
    eventually("the broken set is read", async || {
        caller(server, &new_token).await.unwrap_err();
        (warnings() > before).then_some(())
    })
    .await;
    assert_eq!(
        caller(server, &old_token).await.unwrap(),
        "ann",
        "the last good set stays"
    );

    publish(new.set());
    eventually("the new key works", async || {
        caller(server, &new_token).await.ok()
    })
    .await;
    assert_eq!(
        caller(server, &old_token).await.unwrap_err().reason,
        "UNAUTHENTICATED"
    );
}

#[tokio::test]
async fn keys_rotate_in_a_file() {
    let old = Key::new("old");
    let server = serve(Launch::new().file("keys.json", old.set()), "keys.json");
    rotate(&server, &old, |set| {
        std::fs::write(server.path("keys.json"), set).unwrap()
    })
    .await;
}

#[tokio::test]
async fn keys_rotate_at_a_url_that_is_down_at_first() {
    let (old, issuer) = (Key::new("old"), Mock::start(&[Answer::Status(503)]).await);
    let server = serve(Launch::new(), &issuer.url);
    let refused = caller(&server, &old.sign(json!({}))).await.unwrap_err();
    assert_eq!(
        (&*refused.reason, refused.has_retry_info),
        ("UNAVAILABLE", true)
    );

    issuer.answer_with(&[Answer::Body(old.set())]);
    rotate(&server, &old, |set| {
        issuer.answer_with(&[Answer::Body(set)])
    })
    .await;
}

#[tokio::test]
async fn an_agent_can_require_scopes() {
    let key = Key::new("one");
    let launch = super::with_tokens(Launch::new()).file("keys.json", key.set());
    let server = serve(launch.env("A2AD_REQUIRE_SCOPE", "read,run"), "keys.json");
    for claims in [
        json!({"scope": "openid run read"}),
        json!({"scp": ["read", "run"]}),
        json!({"scp": "read run"}),
        json!({"roles": ["read", "run"]}),
    ] {
        assert_eq!(caller(&server, &key.sign(claims)).await.unwrap(), "ann");
    }
    for token in [
        key.sign(json!({})),
        key.sign(json!({"scope": "read running"})),
        key.sign(json!({"scope": 7})),
        "bob-secret".into(),
    ] {
        assert_eq!(
            caller(&server, &token).await.unwrap_err().reason,
            "PERMISSION_DENIED"
        );
        let page = get(
            &server,
            "/tasks",
            &[("authorization", &format!("Bearer {token}"))],
        )
        .await;
        assert_eq!(
            page.headers["www-authenticate"],
            r#"Bearer error="insufficient_scope""#
        );
    }
}

#[tokio::test]
async fn a_redirect_and_a_discovery_document_lead_to_the_keys() {
    let key = Key::new("one");
    let keys = Mock::start(&[Answer::Body(key.set())]).await;
    let document = json!({"issuer": "issuer", "jwks_uri": keys.url}).to_string();
    let discovery = Mock::start(&[Answer::Body(document)]).await;
    let moved = Mock::start(&[Answer::Redirect(discovery.url.clone())]).await;
    let server = serve(Launch::new(), &moved.url);
    assert_eq!(caller(&server, &key.sign(json!({}))).await.unwrap(), "ann");

    let page = Mock::start(&[Answer::Body("<html>".into())]).await;
    serve(Launch::new(), &page.url)
        .logs(&["--jwks", "not JSON"])
        .await;
}

#[tokio::test]
async fn a_padded_modulus_is_read() {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let key = EncodingKey::from_rsa_pem(pair.serialize_pem().as_bytes()).unwrap();
    let mut jwk = json!(Jwk::from_encoding_key(&key, Algorithm::RS256).unwrap());
    let modulus = BASE64.decode(jwk["n"].as_str().unwrap()).unwrap();
    jwk["n"] = base64::prelude::BASE64_STANDARD
        .encode([&[0], &modulus[..]].concat())
        .into();
    let server = serve(
        Launch::new().file("keys.json", json!({"keys": [jwk]}).to_string()),
        "keys.json",
    );
    let token = sign(Algorithm::RS256, "any", &key, json!({}));
    assert_eq!(caller(&server, &token).await.unwrap(), "ann");
}
