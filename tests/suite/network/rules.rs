//! `--allow-net`.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::host::Host;
use super::*;
use crate::support::cli;

/// Prints what comes of each of the lambdas in the list `attempts`.
fn attempts(setup: &str) -> String {
    python(&format!(
        r#"
import errno, os
from socket import *
{setup}
for attempt in attempts:
    try:
        attempt()
        print("ok", end=" ")
    except OSError as error:
        print(errno.errorcode[error.errno], end=" ")"#
    ))
}

#[tokio::test]
async fn only_the_listed_host_is_reached_with_or_without_the_proxy() {
    let (allowed, other) = (Host::start().await, Host::start().await);
    let shell = shared(launch(), &["--allow-net", &allowed.name]);
    for how in [
        "--noproxy '*'",
        "--noproxy ''",
        "--noproxy '' --proxytunnel",
    ] {
        let get = |host: &Host| format!("curl -sf {how} http://{}/ || echo refused;", host.name);
        assert_eq!(
            output(&shell, &(get(&allowed) + &get(&other))).await,
            "hello\nrefused",
            "{how}"
        );
    }
    assert!(other.heard("host").is_empty());
    shell.server.logs(&[&other.name, "--allow-net"]).await;
    shell
        .server
        .logs(&[&format!("127.0.0.1:{}", other.port), "--allow-net"])
        .await;
}

#[tokio::test]
async fn no_other_kind_of_socket_leads_out() {
    let (host, shell) = (
        Host::start().await,
        shared(launch(), &["--allow-net", "none"]),
    );
    let (file, name) = (
        shell.server.path("service.sock"),
        uuid::Uuid::new_v4().to_string(),
    );
    let _by_file = UnixListener::bind(&file).unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o777)).unwrap();
    let _by_name =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let port = host.port;
    let setup = format!(
        r#"
import ctypes
def unseen():
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE, after which the keeper cannot read the address.
    socket().connect(("127.0.0.1", {port}))
attempts = [
    lambda: socket(AF_INET, SOCK_DGRAM),
    lambda: socket(AF_INET6, SOCK_DGRAM),
    lambda: socket(AF_INET, SOCK_STREAM, 262),
    lambda: socket().sendto(b"x", MSG_FASTOPEN, ("127.0.0.1", {port})),
    lambda: socket().connect(("0.0.0.0", {port})),
    lambda: socket(AF_INET6).connect(("::ffff:127.0.0.1", {port})),
    lambda: socket(AF_UNIX).connect({file:?}),
    lambda: socket(AF_UNIX).connect("\x00{name}"),
    lambda: socket().setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b""),
    lambda: socket(AF_INET6).bind(("fe80::1", 0, 0, if_nametoindex("lo"))),
    unseen,
]"#
    );
    assert_eq!(
        output(&shell, &attempts(&setup)).await,
        "EPROTONOSUPPORT EPROTONOSUPPORT EPROTONOSUPPORT ENOTSUP EACCES EACCES EACCES EPERM EPERM EACCES EACCES"
    );
    shell.server.logs(&["service.sock", "--allow-write"]).await;
}

#[tokio::test]
async fn an_agent_reaches_its_own_servers_and_no_other_tasks() {
    let shell = shared(launch(), &["--allow-net", "none"]);
    let serve = "import socket, time\ns = socket.create_server(('', 0))\nprint(s.getsockname()[1])\ntime.sleep(60)";
    let other = shell.submit(&python(serve)).await;
    let port = shell.produced(&other, "output").await;
    let setup = format!(
        r#"
import asyncio
def talk(server, host):
    client = create_connection((host, server.getsockname()[1]))
    client.sendall(b"x")
    assert server.accept()[0].recv(1) == b"x" and not client.get_inheritable() and os.get_blocking(client.fileno())
unbound, closed, by_file = socket(), socket(), socket(AF_UNIX)
unbound.listen()
closed.bind(("127.0.0.1", 0))
by_file.bind(os.environ["TMPDIR"] + "/s")
by_file.listen()
attempts = [
    lambda: talk(create_server(("127.0.0.1", 0)), "localhost"),
    lambda: talk(create_server(("", 0), family=AF_INET6, dualstack_ipv6=True), "127.0.0.1"),
    lambda: talk(unbound, "127.0.0.1"),
    lambda: asyncio.run(asyncio.open_connection(*unbound.getsockname())),
    lambda: socket(AF_UNIX).connect(by_file.getsockname()),
    lambda: socket().connect(closed.getsockname()),
    lambda: socket().connect(("127.0.0.1", {port})),
]"#
    );
    assert_eq!(
        output(&shell, &attempts(&setup)).await,
        "ok ok ok ok ok ECONNREFUSED EACCES"
    );
}

#[tokio::test]
async fn an_agent_with_no_network_still_calls_others() {
    let config = r#"
        [agents.parent]
        command = ["sh"]
        allow-net = "none"
        may-call = ["child"]
        [agents.child]
        command = ["tr", "a-z", "A-Z"]"#;
    let server = Launch::new()
        .file("a2ad.toml", config)
        .start(&["--config", "a2ad.toml"]);
    let script = format!(
        "{} send --agent child hello </dev/null",
        env!("CARGO_BIN_EXE_a2ad")
    );
    assert_eq!(
        printed(&server.client().send(say(&script)).await.unwrap()),
        "HELLO"
    );
}

#[tokio::test]
async fn a_process_has_a_bounded_number_of_connections() {
    let program = r#"
import os, socket
def is_served():
    held.append(socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].split(":")[-1]))))
    try:
        held[-1].sendall(b"GET / HTTP/1.1\r\n\r\n")
        return held[-1].recv(100).startswith(b"HTTP/1.1 400")
    except ConnectionError:
        return False
held = []
print(sum(is_served() for _ in range(260)))
held.clear()
while not is_served(): pass"#;
    let shell = shared(launch(), &["--allow-net", "none"]);
    assert_eq!(output(&shell, &python(program)).await, "256");
    shell.server.logs(&["refused a connection"]).await;
}

#[test]
fn rules_that_cannot_hold_stop_the_start_and_the_default_warns() {
    let check = |options: &str| {
        cli::check(
            &launch(),
            &options.split(' ').chain(["--", "cat"]).collect::<Vec<_>>(),
        )
    };
    for (options, words) in [
        ("--allow-net none --sandbox=off", "needs the sandbox"),
        ("--allow-net https://pypi.org", "with no scheme"),
    ] {
        let run = check(options);
        assert!(run.code != 0 && run.stderr.contains(words), "{run:?}");
    }
    for (options, in_force, warns) in [
        (
            "--allow-anonymous --context-dir contexts --mode acp",
            "public",
            false,
        ),
        (
            "--allow-anonymous --context-dir contexts --mode acp --sandbox=off",
            "any",
            true,
        ),
        ("--allow-anonymous", "any", false),
        ("--mode acp", "any", false),
    ] {
        let run = check(options);
        assert!(
            run.text()
                .contains(&format!("allow-net = [\"{in_force}\"]")),
            "{run:?}"
        );
        assert_eq!(
            run.stderr.contains("can reach every address"),
            warns,
            "{run:?}"
        );
    }
}
