//! What a caller cannot get from a shared server's own answers.

#[cfg(target_os = "linux")]
mod homes;
#[cfg(target_os = "linux")]
mod temporary_folders;
#[cfg(target_os = "linux")]
mod workers;

use std::fs;

use super::{TOKENS, caller, in_context, shared};
use crate::support::common::*;
use crate::support::probes::{CARD, get};
use crate::support::shell::{Shell, ending, note};

on_every_setup!(
    only_operators_read_a_failed_agents_stderr,
    a_stranger_lists_nothing_without_a_context,
    a_revoked_token_ends_its_calls,
);

async fn stderr_for(server: &Server, name: &str, task: &Value) -> Value {
    let credential = format!("Bearer {name}-secret");
    let all = if name == "olga" { "true" } else { "false" };
    let headers = [("authorization", &*credential), ("a2ad-all", all)];
    let page = get(server, &format!("/@a2ad/tasks/{}", id(task)), &headers).await;
    page.json()["stderr"].take()
}

async fn only_operators_read_a_failed_agents_stderr(setup: Setup) {
    let options = ["--env", "KEY=hush"];
    let shell = Shell::jsonl(shared(Launch::on(setup)), &options);
    let ann = caller(&shell.server, "ann");
    for (script, reason, words) in [
        (
            "echo key $KEY >&2; exit 3",
            "exit",
            "The agent exited with code 3.",
        ),
        (
            "echo key $KEY >&2; kill -9 $$",
            "crash",
            "The agent was killed by signal 9.",
        ),
        ("echo key $KEY", "protocol", "The agent wrote a bad line."),
    ] {
        let task = ann.send(shell.request(script)).await.unwrap();
        assert_eq!((ending(&task), &*note(&task)), (("FAILED", reason), words));
        let stderr = stderr_for(&shell.server, "olga", &task).await;
        assert!(stderr.as_str().unwrap().ends_with("key hush"), "{stderr}");
        assert!(stderr_for(&shell.server, "ann", &task).await.is_null());
    }
    let declined = ann
        .send(shell.request("echo No. >&2; exit 77"))
        .await
        .unwrap();
    let words = &declined["status"]["message"]["parts"][0]["text"];
    assert_eq!((state(&declined), words), ("REJECTED", &json!("No.")));
}

#[tokio::test]
async fn a_workers_death_tells_no_caller_what_it_said_about_another() {
    let shell = Shell::workers_on(shared(Launch::new()), &["--workers", "1"]);
    let (first, second) = (
        shell.request("echo of-ann >&2; status completed"),
        shell.request("exit 77"),
    );
    caller(&shell.server, "ann").send(first).await.unwrap();
    let task = caller(&shell.server, "bob").send(second).await.unwrap();
    assert_eq!(note(&task), "The agent exited with code 77.");
}

async fn a_stranger_lists_nothing_without_a_context(setup: Setup) {
    let server = Server::on(setup, &["--allow-anonymous"]);
    let client = server.client();
    client
        .send(in_context(say("private"), "mine"))
        .await
        .unwrap();
    let refusal = client.call("ListTasks", json!({})).await.unwrap_err();
    assert_eq!(
        (&*refusal.reason, &*refusal.field),
        ("INVALID_PARAMS", "contextId")
    );
    assert_eq!(get(&server, "/@a2ad/tasks", &[]).await.status, 400);
    let own = client.call("ListTasks", json!({"contextId": "mine"})).await;
    assert_eq!(own.unwrap()["totalSize"], 1);
}

async fn a_revoked_token_ends_its_calls(setup: Setup) {
    let shell = Shell::text(shared(Launch::on(setup)), &[]);
    let server = &shell.server;
    let (ann, bob) = (caller(server, "ann"), caller(server, "bob"));
    let held = "until [ -e go ]; do sleep 0.02; done";
    let mut of_ann = ann.stream("SendStreamingMessage", say(held)).await.unwrap();
    let of_bob = bob.stream("SendStreamingMessage", say(held)).await.unwrap();
    let revoke = async {
        let has_both = async || {
            (ann.call("ListTasks", json!({})).await.unwrap()["totalSize"] == 2).then_some(())
        };
        eventually("her blocking send waits", has_both).await;
        // A slip in another line must not keep her token alive.
        fs::write(
            server.path("tokens"),
            TOKENS.replace("ann:ann-secret", "oops"),
        )
        .unwrap();
        let ending = loop {
            match of_ann.try_next().await {
                Ok(event) => assert!(event.is_some(), "the stream ended well"),
                Err(failure) => break failure,
            }
        };
        shell.release("go");
        ending
    };
    let (sent, streamed) = tokio::join!(ann.send(say(held)), revoke);
    assert_eq!(streamed.reason, "UNAUTHENTICATED");
    assert_eq!(sent.unwrap_err().reason, "UNAUTHENTICATED");
    assert_eq!(state(of_bob.rest().await.last().unwrap()), "COMPLETED");
}

#[tokio::test]
async fn a_proxys_header_can_raise_the_cards_scheme() {
    let server = Server::start(&[]);
    for (header, scheme) in [
        (("x-forwarded-proto", "https"), "https"),
        (("x-forwarded-proto", "HTTPS, http"), "https"),
        (("forwarded", "for=192.0.2.1;proto=\"https\""), "https"),
        (("x-forwarded-ssl", "on"), "https"),
        (("x-forwarded-proto", "javascript"), "http"),
        (("forwarded", "host=https"), "http"),
    ] {
        let card = get(&server, CARD, &[header]).await.json();
        assert_eq!(
            card["url"],
            format!("{scheme}://{}", server.address),
            "{header:?}"
        );
    }
    let public = Server::start(&["--public-url", "https://agent.test"]);
    let card = get(&public, CARD, &[("x-forwarded-proto", "http")])
        .await
        .json();
    assert_eq!(card["url"], "https://agent.test");
}

#[tokio::test]
async fn a_proxy_does_not_open_a_server_for_one_user_to_others() {
    use std::io::{Read, Write};
    for (options, status) in [
        (&[][..], "403"),
        (&["--allow-anonymous"], "200"),
        (&["--public-url", "https://agent.test"], "200"),
    ] {
        let server = Server::start(options);
        for (route, rest) in [
            ("/tasks?contextId=c", "HTTP/1.0"),
            ("/tasks?contextId=c", "HTTP/1.1\r\nx-forwarded-port: 443"),
            ("/@a2ad/session", "HTTP/1.1\r\nx-forwarded-for: 192.0.2.1"),
        ] {
            let mut socket = std::net::TcpStream::connect(&server.address).unwrap();
            let headers = "host: 127.0.0.1\r\na2a-version: 1.0\r\nconnection: close";
            write!(socket, "GET {route} {rest}\r\n{headers}\r\n\r\n").unwrap();
            let mut answer = String::new();
            socket.read_to_string(&mut answer).unwrap();
            assert_eq!(answer.split(' ').nth(1), Some(status), "{answer}");
        }
        if options.is_empty() {
            server.logs(&["refused a proxy", "--public-url"]).await;
        }
    }
}

#[tokio::test]
async fn the_commands_tell_of_a_task_that_is_still_at_work() {
    let server = shared(Launch::new()).start(&["--", "sh", "-c", "echo half; sleep 600"]);
    let ann = caller(&server, "ann");
    let task = ann.submit(say("go")).await.unwrap();
    let has_output = async || ann.get(&task).await.unwrap().get("artifacts").cloned();
    eventually("it has printed", has_output).await;
    for (command, words) in [
        (
            &["get", "-q", &task, "--token", "ann-secret"][..],
            "only its result so far",
        ),
        (
            &["erase", "ann", "--token", "olga-secret"],
            "1 unfinished tasks of ann stay",
        ),
    ] {
        let run = crate::support::cli::run(&server, command);
        assert!(run.code == 0 && run.stderr.contains(words), "{run:?}");
    }
}
