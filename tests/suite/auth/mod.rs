//! Who gets in, and what each caller can reach.

mod conversations;
mod jwt;
mod operators;
mod ownership;

use crate::support::common::*;
use crate::support::probes::*;

const TOKENS: &str = "# Two callers.\nann:ann-secret\nbob:bob-secret\n";
const AS_ANN: (&str, &str) = ("authorization", "Bearer ann-secret");
const AS_OLGA: (&str, &str) = ("authorization", "Bearer olga-secret");
const ALL: (&str, &str) = ("a2ad-all", "true");

on_every_setup!(
    only_a_known_bearer_token_gets_in,
    the_extended_card_is_for_callers,
    required_extensions
);

fn with_tokens(launch: Launch) -> Launch {
    launch.file("tokens", TOKENS).env("A2AD_TOKENS", "tokens")
}

fn with_operator(launch: Launch) -> Launch {
    with_tokens(launch)
        .file("tokens", format!("{TOKENS}olga:olga-secret\n"))
        .env("A2AD_OPERATORS", "olga")
}

fn ann_and_bob(server: &Server) -> (Client, Client) {
    (
        server.client().with_token("ann-secret"),
        server.client().with_token("bob-secret"),
    )
}

async fn only_a_known_bearer_token_gets_in(setup: Setup) {
    let server =
        with_tokens(Launch::on(setup)).start(&["--", "sh", "-c", "printf %s \"$A2A_CALLER\""]);
    for (credential, expected) in [
        ("Bearer ann-secret", Ok("ann")),
        ("bearer  bob-secret", Ok("bob")),
        ("Bearer ann-secre", Err("UNAUTHENTICATED")),
        ("Bearer ann-secret2", Err("UNAUTHENTICATED")),
        ("Bearer ann:ann-secret", Err("UNAUTHENTICATED")),
        ("Basic ann-secret", Err("UNAUTHENTICATED")),
        ("ann-secret", Err("UNAUTHENTICATED")),
        ("Bearer", Err("UNAUTHENTICATED")),
    ] {
        let answer = server
            .client()
            .with_header("authorization", credential)
            .send(say(""))
            .await;
        let answer = answer
            .map(|task| text(artifact(&task, "output")))
            .map_err(|failure| failure.reason);
        assert_eq!(
            answer.as_deref().map_err(String::as_str),
            expected,
            "{credential}"
        );
    }
}

#[tokio::test]
async fn health_reflection_and_the_card_are_open_but_metrics_are_not() {
    let server = with_tokens(Launch::new()).start(&[]);
    assert!(is_serving(&channel(&server)).await);
    assert!(
        describes(&channel(&server), "v1", "lf.a2a.v1.A2AService")
            .await
            .unwrap()
    );

    let card = get(&server, CARD, &[]).await.json();
    assert_eq!(
        card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"]["scheme"],
        "Bearer"
    );
    assert_eq!(
        card["securityRequirements"],
        json!([{"schemes": {"bearer": {}}}])
    );

    for line in ["GET /metrics", "GET /tasks", "POST /"] {
        let refused = fetch(&server, line, &[], "").await;
        assert_eq!(refused.status, 401, "{line}");
        assert_eq!(refused.headers["www-authenticate"], "Bearer");
    }
    assert!(
        get(&server, "/metrics", &[AS_ANN])
            .await
            .text
            .contains("a2ad_connections")
    );
}

async fn the_extended_card_is_for_callers(setup: Setup) {
    let launch = with_tokens(Launch::on(setup)).file("public.json", r#"{"version":"7.0"}"#);
    let launch = launch.file("more.json", r#"{"skills":[{"id":"hidden-skill"}]}"#);
    let server = launch.start(&["--card", "public.json", "--extended-card", "more.json"]);
    let public = get(&server, CARD, &[("a2a-version", "1.0")]).await;
    assert!(!public.text.contains("hidden-skill"));
    assert_eq!(public.json()["capabilities"]["extendedAgentCard"], true);

    let card = ann_and_bob(&server)
        .0
        .call("GetExtendedAgentCard", json!({}))
        .await
        .unwrap();
    assert_eq!(
        (&card["skills"][0]["id"], &card["version"]),
        (&json!("hidden-skill"), &json!("7.0"))
    );
    assert_eq!(
        card["supportedInterfaces"],
        public.json()["supportedInterfaces"]
    );
    let refused = server
        .client()
        .call("GetExtendedAgentCard", json!({}))
        .await
        .unwrap_err();
    assert_eq!(refused.reason, "UNAUTHENTICATED");
}

async fn required_extensions(setup: Setup) {
    let card = json!({"capabilities": {"extensions": [{"uri": "urn:must", "required": true}]}});
    let server = Launch::on(setup)
        .file("card.json", card.to_string())
        .start(&["--card", "card.json"]);
    for (named, expected) in [
        ("", "EXTENSION_SUPPORT_REQUIRED"),
        ("urn:other,urn:must:not", "EXTENSION_SUPPORT_REQUIRED"),
        ("urn:other, urn:must", ""),
    ] {
        let answer = server
            .client()
            .with_header("a2a-extensions", named)
            .send(say("hi"))
            .await;
        assert_eq!(answer.err().unwrap_or_default().reason, expected, "{named}");
    }
    let page = get(
        &server,
        "/tasks",
        &[("a2a-extensions", "urn:other, urn:must")],
    )
    .await;
    assert_eq!(
        page.headers["a2a-extensions"], "urn:must",
        "only what was activated is echoed"
    );
}

#[tokio::test]
async fn secrets_reach_no_log_no_report_and_no_agent() {
    let hook =
        crate::support::mock_http::Mock::start(&[crate::support::mock_http::Answer::Status(500)])
            .await;
    let key_set = format!("{}?key=jwks-secret", hook.url);
    let jwt = [
        "--jwt-issuer",
        "i",
        "--jwt-audience",
        "a",
        "--push-allow",
        "127.0.0.1",
        "--",
        "env",
    ];
    let launch = with_tokens(Launch::new())
        .env("RUST_LOG", "debug")
        .env("NO_PROXY", "*");
    let server = launch.env("A2AD_JWKS", &key_set).start(&jwt);

    let mut request = say("");
    request["configuration"]["taskPushNotificationConfig"] = json!({
        "url": format!("{}?key=url-secret", hook.url),
        "token": "token-secret",
        "authentication": {"scheme": "Bearer", "credentials": "push-secret"},
    });
    let environment = text(artifact(
        &ann_and_bob(&server).0.send(request).await.unwrap(),
        "output",
    ));
    assert!(environment.contains("A2A_CALLER=ann"));
    // The second is shaped like a JWT, so the server asks for the key set.
    for token in ["wrong-secret", "eyJhbGciOiJFUzI1NiJ9.e30.jwt-secret"] {
        server
            .client()
            .with_token(token)
            .get("1")
            .await
            .unwrap_err();
    }
    let log = eventually("both failures are logged", async || {
        Some(server.log()).filter(|log| log.contains("a webhook failed") && log.contains("--jwks"))
    })
    .await;

    let mut check = a2ad();
    check
        .args(["check", "--full", "--jwks", &key_set, "--tokens"])
        .arg(server.path("tokens"))
        .args(jwt);
    let report = String::from_utf8(check.output().unwrap().stdout).unwrap();
    assert!(report.contains("jwks"), "{report}");
    let metrics = get(&server, "/metrics", &[AS_ANN]).await.text;
    for line in [environment, log, report, metrics]
        .iter()
        .flat_map(|text| text.lines())
    {
        for secret in ["ann", "bob", "wrong", "jwt", "jwks", "url", "token", "push"] {
            assert!(!line.contains(&format!("{secret}-secret")), "{line}");
        }
    }
}
