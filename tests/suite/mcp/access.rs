//! Who gets which tools. The tests with JWTs are in `auth/jwt`.

use super::*;
use crate::support::probes::Page;

#[tokio::test]
async fn a_caller_gets_the_tools_that_it_may_use_and_an_agent_called_mcp_keeps_its_url() {
    let file = "tokens = 'tokens'\n[agents.mcp]\n[agents.open]\ndescription = 'Adds up'\n[agents.shut]\nallow-callers = ['bob']";
    let server = Launch::new()
        .file("a2ad.toml", file)
        .file("tokens", "ann:annannannannannann\n")
        .start(&["--config", "a2ad.toml"]);
    let token = ("authorization", "Bearer annannannannannann");
    let list = async |path: &str, headers: &[(&str, &str)]| -> Page {
        probes::fetch(
            &server,
            &format!("POST {path}"),
            &[&[JSON], headers].concat(),
            &message(Some(1), "tools/list", json!({})).to_string(),
        )
        .await
    };
    let tools = list("/@mcp", &[token]).await.json()["result"]["tools"].clone();
    assert_eq!(
        [&tools[0]["name"], &tools[2]],
        [&json!("mcp"), &Value::Null]
    );
    let description = tools[1]["description"].as_str().unwrap();
    assert_eq!(description.lines().next(), Some("Adds up"));
    assert_eq!(
        list("/open/mcp", &[token]).await.json()["result"]["tools"],
        json!([tools[1]])
    );
    assert!(list("/mcp", &[token]).await.text.contains("SendMessage"));
    assert_eq!(list("/shut/mcp", &[token]).await.status, 403);
    assert_eq!(list("/@mcp", &[]).await.status, 401);
    assert_eq!(
        list("/@mcp", &[token, ("origin", "http://evil.example")])
            .await
            .status,
        403
    );
    assert_eq!(
        probes::fetch(
            &Server::start(&["--mcp", "off"]),
            "POST /mcp",
            &[JSON],
            "{}"
        )
        .await
        .status,
        404
    );
}

#[tokio::test]
async fn a_refusal_leads_to_the_issuer() {
    // Nothing is fetched from it that the test needs.
    let keys = format!(
        "http://{}",
        std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
    );
    let server = Server::start(&[
        "--jwks",
        &keys,
        "--jwt-issuer",
        "https://issuer.example",
        "--jwt-audience",
        "a",
    ]);
    let refusal = probes::fetch(&server, "POST /mcp", &[JSON], "{}").await;
    assert_eq!(refusal.json().get("id"), None);
    let challenge = refusal.headers["www-authenticate"].to_str().unwrap();
    let path = challenge
        .strip_prefix(&format!(
            "Bearer resource_metadata=\"http://{}",
            server.address
        ))
        .unwrap();
    let metadata = probes::get(&server, path.trim_end_matches('"'), &[])
        .await
        .json();
    assert_eq!(
        metadata["resource"],
        format!("http://{}/mcp", server.address)
    );
    assert_eq!(
        metadata["authorization_servers"],
        json!(["https://issuer.example"])
    );
}
