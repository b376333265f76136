//! MCP's endpoints as OAuth resources.

use super::Key;
use crate::support::common::*;
use crate::support::probes::{JSON, Page, fetch, get};

const AGENTS: &str = r#"
jwks = "keys.json"
jwt-issuer = "issuer"
jwt-audience = "agent"

[agents.open]
command = ["cat"]

[agents.reader]
command = ["cat"]
require-scope = ["read"]

[agents.runner]
command = ["cat"]
require-scope = ["run", "write"]
"#;
const METADATA: &str = "/.well-known/oauth-protected-resource";

fn serve(key: &Key, options: &[&str]) -> Server {
    let launch = Launch::new().file("keys.json", key.set());
    let launch = launch.file("a2ad.toml", AGENTS);
    launch.start(&[&["--config", "a2ad.toml"], options].concat())
}

async fn call(server: &Server, path: &str, tool: &str, headers: &[(&str, &str)]) -> Page {
    let params = json!({"name": tool, "arguments": {"message": "hi"}});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let headers = [&[JSON], headers].concat();
    fetch(server, &format!("POST {path}"), &headers, &body.to_string()).await
}

#[tokio::test]
async fn the_resource_in_the_metadata_is_an_audience_and_the_host_header_is_not() {
    let key = Key::new("one");
    let bearer = |audience: &str| format!("Bearer {}", key.sign(json!({"aud": audience})));
    let status = async |server: &Server, path: &str, audience: &str, host: &str| {
        let headers = [("authorization", &*bearer(audience)), ("host", host)];
        call(server, path, "open", &headers).await.status
    };
    let plain = serve(&key, &[]);
    let public = serve(&key, &["--public-url", "https://a2ad.example/team/"]);
    for server in [&plain, &public] {
        let localhost = server.address.replace("127.0.0.1", "localhost");
        for host in [&server.address, &localhost] {
            for (resource, path) in [("", "/mcp"), ("/mcp", "/mcp"), ("/open/mcp", "/open/mcp")] {
                let metadata =
                    get(server, &format!("{METADATA}{resource}"), &[("host", host)]).await;
                let audience = metadata.json()["resource"].take();
                assert_eq!(
                    status(server, path, audience.as_str().unwrap(), host).await,
                    200,
                    "{audience}"
                );
            }
        }
        let other = "other.example";
        assert_eq!(
            status(server, "/mcp", "http://other.example/mcp", other).await,
            401
        );
    }
    let own = format!("http://{}/mcp", public.address);
    for (audience, expected) in [
        ("HTTPS://A2AD.example:443/team/mcp/", 200),
        ("https://a2ad.example/team/open/mcp", 401),
        ("https://a2ad.example/mcp", 401),
        (&own, 401),
    ] {
        assert_eq!(
            status(&public, "/mcp", audience, "a2ad.example").await,
            expected,
            "{audience}"
        );
    }
    let for_mcp = bearer("https://a2ad.example/team/mcp");
    assert_eq!(
        get(&public, "/tasks", &[("authorization", &for_mcp)])
            .await
            .status,
        401
    );
}

#[tokio::test]
async fn a_challenge_names_the_scopes_to_ask_for() {
    let key = Key::new("one");
    let server = serve(&key, &[]);
    let bearer = |scope: &str| format!("Bearer {}", key.sign(json!({"scope": scope})));
    let (few, all) = (bearer("run"), bearer("run write"));
    let few = [("authorization", &*few)];
    for (path, headers, status, scopes) in [
        ("/mcp", &[][..], 401, "read run write"),
        ("/runner/mcp", &[], 401, "run write"),
        ("/mcp", &few, 403, "run write"),
        ("/runner/mcp", &few, 403, "run write"),
    ] {
        let page = call(&server, path, "runner", headers).await;
        let challenge = page.headers["www-authenticate"].to_str().unwrap();
        assert_eq!(page.status, status);
        assert!(
            challenge.ends_with(&format!(r#"{path}", scope="{scopes}""#)),
            "{challenge}"
        );
        assert_eq!(challenge.contains("insufficient_scope"), status == 403);
    }
    let allowed = call(&server, "/mcp", "runner", &[("authorization", &all)]).await;
    assert!(allowed.text.contains("TASK_STATE_COMPLETED"), "{allowed:?}");
    let metadata = get(&server, &format!("{METADATA}/reader/mcp"), &[]).await;
    assert_eq!(metadata.json()["scopes_supported"], json!(["read"]));
}
