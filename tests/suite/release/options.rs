//! Every released option works as a flag, as a variable and as a key, and keeps its default.

use std::fs;
use std::process::Command;

use crate::support::common::*;

/// The name, a value that differs from the default, and the default if it is a constant.
const OPTIONS: [(&str, &str, &str); 43] = [
    ("listen", "127.0.0.1:7", "127.0.0.1:50051"),
    ("public-url", "https://agent.test", ""),
    ("store", "sqlite:tasks.db", "memory"),
    ("retain", "1h", "24h"),
    ("retain-bytes", "1MiB", "512MiB"),
    ("max-tasks", "7", "100000"),
    ("max-tasks-per-caller", "7", "50000"),
    ("max-request-bytes", "1MiB", "16MiB"),
    ("max-task-bytes", "1MiB", "64MiB"),
    ("max-buffered-bytes", "7MiB", "256MiB"),
    ("max-unfinished-bytes", "7MiB", "512MiB"),
    ("max-connections", "7", "10000"),
    ("max-streams", "7", "20000"),
    ("silence-timeout", "7s", "10s"),
    ("drain", "7s", "3s"),
    ("tokens", "tokens.txt", ""),
    ("jwks", "http://127.0.0.1:1/keys", ""),
    ("jwt-issuer", "issuer", ""),
    ("jwt-audience", "audience", ""),
    ("tls-cert", "cert.pem", ""),
    ("tls-key", "key.pem", ""),
    ("tls-client-ca", "cert.pem", ""),
    ("allow-anonymous", "true", "false"),
    ("card-key", "key.pem", ""),
    ("card-key-id", "kid", ""),
    ("push-allow", "hooks.test", ""),
    ("strict-version", "true", "false"),
    ("log-format", "json", "text"),
    ("name", "clerk", ""),
    ("description", "Files.", ""),
    ("card", "card.json", ""),
    ("extended-card", "card.json", ""),
    ("mode", "jsonl", "text"),
    ("ok-exit", "7", "0"),
    ("workers", "7", "0"),
    ("worker-concurrency", "7", "1"),
    ("worker-idle", "7s", "10m"),
    ("may-reply", "true", "false"),
    ("max-running", "7", "64"),
    ("cancel-grace", "7s", "5s"),
    ("task-timeout", "7s", "none"),
    ("input-timeout", "7s", "24h"),
    ("dedupe", "7s", "off"),
];

/// Runs `a2ad check --full` in a folder that has the files which [`OPTIONS`] names, and gives its report.
fn check(config: &str, set_up: impl FnOnce(&mut Command)) -> String {
    let folder = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["agent.test".to_owned()]).unwrap();
    for (name, content) in [
        ("tokens.txt", "ann:secret\n"),
        ("card.json", "{}"),
        ("cert.pem", &identity.cert.pem()),
        ("key.pem", &identity.signing_key.serialize_pem()),
        ("a2ad.toml", config),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let mut command = a2ad();
    set_up(command.args(["check", "--full"]).current_dir(&folder));
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_in_force(report: &str, name: &str, value: &str) {
    let line = report
        .lines()
        .find_map(|line| line.strip_prefix(&format!("{name} = ")));
    let shown = line.and_then(|line| line.split("  #").next());
    assert_eq!(
        shown.map(|shown| shown.trim_matches(['[', '"', ']'])),
        Some(value),
        "{name} in\n{report}"
    );
}

fn assert_all_in_force(report: &str) {
    assert_in_force(report, "command", "cat");
    for (name, value, _) in OPTIONS {
        assert_in_force(report, name, value);
    }
}

#[test]
fn as_flags() {
    assert_all_in_force(&check("", |command| {
        command.args(OPTIONS.map(|(name, value, _)| format!("--{name}={value}")));
        command.args(["--config", "a2ad.toml", "--", "cat"]);
    }));
}

#[test]
fn as_variables() {
    assert_all_in_force(&check("", |command| {
        for (name, value, _) in OPTIONS {
            command.env(
                format!("A2AD_{}", name.to_uppercase().replace('-', "_")),
                value,
            );
        }
        command.env("A2AD_COMMAND", r#"["cat"]"#);
    }));
}

#[test]
fn as_keys() {
    let keys = OPTIONS
        .map(|(name, value, _)| format!("{name} = '{value}'\n"))
        .concat();
    assert_all_in_force(&check(
        &format!("{keys}[agents.clerk]\ncommand = ['cat']\n"),
        |command| {
            command.env("A2AD_CONFIG", "a2ad.toml");
        },
    ));
}

#[test]
fn defaults() {
    let report = check("", |command| {
        command.args(["--", "cat"]);
    });
    for (name, _, default) in OPTIONS {
        if !default.is_empty() {
            assert_in_force(&report, name, default);
        }
    }
}

#[test]
fn health_takes_an_address() {
    let server = Server::start(&[]);
    let output = a2ad()
        .args(["health", "--addr", &server.address])
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &*output.stdout),
        (Some(0), &b"SERVING\n"[..])
    );
}
