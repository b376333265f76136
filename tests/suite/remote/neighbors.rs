//! A remote agent beside other agents and other features.

use futures_util::future::join_all;

use super::scripted::{self, Scripted};
use super::*;

const CLIENT: &str = env!("CARGO_BIN_EXE_a2ad");

#[test]
fn a_shared_header_goes_to_one_server_and_past_no_sandbox() {
    const ONE: &str = "[agents.a]\nremote = 'http://127.0.0.1:9'\n";
    const TWO: &str = "[agents.b]\nremote = 'http://127.0.0.1:10'\n";
    const HEADER: &str = "remote-header = { key = 'hunter2' }\n";
    const BOXED: &str = "[agents.c]\ncommand = ['cat']\nsandbox = 'basic'\n";
    let flag = ["--remote-header", "key:hunter2"];
    for (config, flags, fault) in [
        (format!("{ONE}{TWO}"), &flag[..], "2 different servers"),
        (format!("{ONE}{TWO}{HEADER}"), &flag, "2 different servers"),
        (format!("{HEADER}{ONE}{TWO}"), &[], "2 different servers"),
        (format!("{ONE}{BOXED}"), &flag, "command line"),
        (format!("{HEADER}{ONE}{TWO}{HEADER}"), &[], ""),
        (ONE.to_owned(), &flag, ""),
    ] {
        let launch = Launch::new().file("a2ad.toml", config);
        let run = cli::check(&launch, &[&["--config", "a2ad.toml"], flags].concat());
        assert_eq!(run.code, if fault.is_empty() { 0 } else { 2 }, "{run:?}");
        assert!(run.stderr.contains(fault), "{run:?}");
        assert!(!run.stderr.contains("hunter2") && !run.text().contains("hunter2"));
    }
}

#[test]
fn no_other_agent_inherits_the_credential() {
    let config = "[agents.env]\ncommand = ['env']\n\
        [agents.far]\nremote = 'http://127.0.0.1:9'\nremote-header = { key = '${FAR_KEY}' }";
    let launch = Launch::new().file("a2ad.toml", config);
    let launch = launch.env("FAR_KEY", "hunter2").env("PLAIN", "yes");
    let front = launch.start(&["--config", "a2ad.toml"]);
    let run = cli::run(&front, &["send", "--agent", "env", "go"]);
    assert!(run.text().contains("PLAIN=yes") && !run.text().contains("hunter2"));
}

/// Puts TLS in front of `plain`. Gives the URL and the certificate.
async fn behind_tls(plain: &Scripted) -> (String, String) {
    let names = ["127.0.0.1".to_owned(), "far.test".to_owned()];
    let own = rcgen::generate_simple_self_signed(names).unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let crypto = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(crypto.into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth();
    let config = config.with_single_cert(vec![own.cert.der().clone()], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let address = plain.url.replace("http://", "");
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (handshake, address) = (acceptor.accept(socket), address.clone());
            tokio::spawn(async move {
                let mut outer = handshake.await?;
                let mut inner = tokio::net::TcpStream::connect(address).await?;
                tokio::io::copy_bidirectional(&mut outer, &mut inner).await
            });
        }
    });
    (url, own.cert.pem())
}

#[tokio::test(flavor = "multi_thread")]
async fn json_travels_over_tls_and_no_card_takes_that_away() {
    let far = Scripted::agent(|_, out| {
        scripted::events(
            out,
            &[json!({"task": scripted::task("COMPLETED", &["hi"])})],
        );
    });
    let plain_card = scripted::card(&far.url);
    let misleading = Scripted::start(move |call, out| match &*call.method {
        "card" => scripted::whole(out, "200 OK", &plain_card),
        _ => scripted::whole(out, "404 Not Found", &Value::Null),
    });
    for (named, wanted) in [(&far, "COMPLETED"), (&misleading, "FAILED")] {
        let (url, certificate) = behind_tls(named).await;
        let launch = Launch::new().file("cert", certificate);
        let front = launch.env("SSL_CERT_FILE", "cert");
        let front = front.start(&["--remote", &url]);
        assert_eq!(state(&front.client().run("go").await), wanted);
        let send = ["send", "go", "--addr", &url, "--tls-ca", "cert"];
        for (name, is_valid) in [("far.test", true), ("other.test", false)] {
            let run = cli::run(&front, &[&send[..], &["--tls-name", name]].concat());
            assert_eq!(run.code == 0, is_valid && wanted == "COMPLETED", "{run:?}");
        }
        assert_eq!(far.calls("Send").len(), 2);
    }
}

#[tokio::test]
async fn large_responses_take_turns_in_a_small_budget() {
    let script = r"head -c 3000000 /dev/zero | tr '\0' x >$A2A_OUTPUT_DIR/big.txt";
    let far = Server::start(&["--", "sh", "-c", script]);
    let front = Server::start(&["--remote", &url(&far), "--max-input-bytes", "1MiB"]);
    let client = front.client();
    for task in join_all((0..8).map(|_| client.run("go"))).await {
        assert_eq!(state(&task), "COMPLETED");
        assert!(task["artifacts"].to_string().len() > 3_000_000);
    }
}

#[test]
fn a_remote_childs_question_reaches_the_root() {
    let far = Server::start(&[]);
    let config = format!(
        "[agents.top]\ncommand = ['{CLIENT}', 'send', '--wait', '--agent', 'far', 'ask']\nmay-call = ['far']\n\
         [agents.far]\nremote = '{}'",
        url(&far)
    );
    let front = Launch::new().file("a2ad.toml", config);
    let front = front.start(&["--config", "a2ad.toml"]);
    let asked = cli::run(&front, &["send", "--agent", "top", "--json", "go"]).json();
    assert_eq!(state(&asked), "INPUT_REQUIRED", "{asked}");
    let done = cli::run(&front, &["send", "--task", id(&asked), "echo blue"]);
    assert_eq!((done.code, done.text()), (0, "blue"), "{done:?}");
}

#[tokio::test]
async fn a_task_is_canceled_at_its_own_server_after_a_reload_has_changed_the_url() {
    let old = Server::start(&[]);
    let new = Scripted::agent(|_, out| scripted::error(out, -32001, "no such task"));
    let config = |url: &str| format!("[agents.far]\nremote = '{url}'");
    let launch = Launch::hearing_hangups().file("a2ad.toml", config(&url(&old)));
    let front = launch.start(&["--config", "a2ad.toml"]);
    let here = front.client();
    let (canceled, answered) = (here.run("ask").await, here.run("ask").await);
    crate::reload::reload(&front, &config(&new.url)).await;

    here.cancel(id(&canceled)).await.unwrap();
    let failed = here.answer(id(&answered), "echo private").await.unwrap();
    assert!(
        state(&failed) == "FAILED" && words(&failed).contains("another server"),
        "{failed}"
    );
    for task in [canceled, answered] {
        old.client().wait_for(remote_id(&task), "CANCELED").await;
    }
    assert!(new.calls("").iter().all(|call| call.method == "card"));
}

/// A proxy that leads every tunnel to the server at `url`, and so needs no name to exist. Gives its own URL.
async fn proxy_to(url: &str) -> String {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own = format!("http://ann:secret@{}", listener.local_addr().unwrap());
    let address = url.replace("https://", "");
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut outer, mut head) = (BufReader::new(socket), String::new());
            while outer.read_line(&mut head).await.unwrap() > 2 {}
            assert!(
                head.starts_with("CONNECT far.localhost:")
                    && head.contains("Basic YW5uOnNlY3JldA=="),
                "{head}"
            );
            let mut inner = tokio::net::TcpStream::connect(&address).await.unwrap();
            outer.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut outer, &mut inner).await },
            );
        }
    });
    own
}

#[tokio::test(flavor = "multi_thread")]
async fn a_remote_agent_is_reached_through_https_proxy() {
    // Without the proxy this leads to loopback, and to a port where nothing listens.
    const FAR: &str = "https://far.localhost:9";
    let own = rcgen::generate_simple_self_signed(["far.localhost".to_owned()]).unwrap();
    let launch = Launch::new()
        .file("cert", own.cert.pem())
        .file("key", own.signing_key.serialize_pem());
    let far = launch.start(&[
        "--tls-cert",
        "cert",
        "--tls-key",
        "key",
        "--public-url",
        FAR,
    ]);
    let proxy = proxy_to(&format!("https://{}", far.address)).await;
    let launch = Launch::new()
        .file("cert", own.cert.pem())
        .env("SSL_CERT_FILE", "cert");
    let launch = launch
        .env("HTTPS_PROXY", &proxy)
        .env("NO_PROXY", "other.test");
    let front = launch.start(&["--remote", FAR]);
    assert_eq!(
        text(artifact(&front.client().run("echo hi").await, "output")),
        "hi"
    );
    // The card came over HTTP, and the message over gRPC, which would otherwise have been passed over.
    let metrics =
        Client::http().tls_certs_only([reqwest::Certificate::from_der(own.cert.der()).unwrap()]);
    let metrics = metrics
        .resolve("far.localhost", far.address.parse().unwrap())
        .build()
        .unwrap();
    let metrics = metrics
        .get("https://far.localhost/metrics")
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    let is_by_grpc = |line: &str| line.contains("grpc") && line.contains("Send");
    assert!(metrics.lines().any(is_by_grpc), "{metrics}");
}
