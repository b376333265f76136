//! The budgets for memory: who waits, who is refused, and when the room comes back.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::support::common::*;
use crate::support::probes::*;
use crate::support::shell::{Shell, ending};

pub const STALLED_LEN: usize = 12_000_000;

/// Runs two tasks of `STALLED_LEN` bytes, and starts a download of the first that takes nothing. Gives that, and the path of
/// the second.
pub async fn stall_a_download(shell: &Shell) -> (TcpStream, String) {
    let mut paths = Vec::new();
    for _ in 0..2 {
        let id = shell.submit(&format!("yes | head -c {STALLED_LEN}")).await;
        eventually("the task ends", async || {
            let page = get(&shell.server, "/tasks?status=TASK_STATE_COMPLETED", &[])
                .await
                .json();
            (page["totalSize"] == paths.len() + 1).then_some(())
        })
        .await;
        paths.push(format!("/tasks/{id}/artifacts/output"));
    }
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stalled = socket
        .connect(shell.server.address.parse().unwrap())
        .await
        .unwrap();
    let request = format!("GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n", paths[0]);
    stalled.write_all(request.as_bytes()).await.unwrap();
    let mut received = vec![0; 12];
    stalled.read_exact(&mut received).await.unwrap();
    assert_eq!(received, b"HTTP/1.1 200");
    (stalled, paths.remove(1))
}

/// The budget holds one such task, so the second reader is served only once the first has been dropped.
#[tokio::test]
async fn a_reader_that_takes_nothing_is_dropped_and_gives_its_room_back() {
    let shell = Shell::text(
        Launch::new(),
        &["--max-sending-bytes", "16MB", "--write-timeout", "3s"],
    );
    let (mut stalled, path) = stall_a_download(&shell).await;
    assert_eq!(ending(&shell.run("echo quiet").await), ("COMPLETED", ""));
    assert_eq!(get(&shell.server, &path, &[]).await.text.len(), STALLED_LEN);
    let mut received = Vec::new();
    let _ = stalled.read_to_end(&mut received).await;
    assert!(received.len() < STALLED_LEN);
}

/// A server with room to send one task of `STALLED_LEN` bytes, and to keep two.
fn with_little_room(more: &str) -> Shell {
    let options = format!(
        "--max-sending-bytes 16MB --write-timeout 10m --max-task-bytes 13MB --max-request-bytes 1MB --retain-bytes 25MB {more}"
    );
    Shell::text(Launch::new(), &Vec::from_iter(options.split_whitespace()))
}

async fn until_tasks_have_ended(shell: &Shell, count: usize) {
    eventually("the task ends", async || {
        let metrics = get(&shell.server, "/metrics", &[]).await.text;
        let ended = metrics
            .lines()
            .filter(|line| line.starts_with("a2ad_tasks_ended_total"))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok());
        (ended.sum::<usize>() == count).then_some(())
    })
    .await;
}

/// `call` ends a large task, and answers with it.
async fn assert_outlasts_a_purge(shell: &Shell, call: impl Future<Output = Value>) {
    let (stalled, _) = stall_a_download(shell).await;
    let push_it_out = async {
        until_tasks_have_ended(shell, 3).await;
        for count in 4..=6 {
            shell.submit(&format!("yes | head -c {STALLED_LEN}")).await;
            until_tasks_have_ended(shell, count).await;
        }
        drop(stalled);
    };
    let (task, ()) = tokio::join!(call, push_it_out);
    assert_eq!(text(artifact(&task, "output")).len(), STALLED_LEN);
    let gone = get(&shell.server, &format!("/tasks/{}", id(&task)), &[]).await;
    assert_eq!(gone.status, 404);
}

#[tokio::test]
async fn a_blocking_send_gets_a_result_that_is_purged_while_it_waits_for_room() {
    let shell = with_little_room("");
    let script = format!("yes | head -c {STALLED_LEN}");
    assert_outlasts_a_purge(&shell, shell.run(&script)).await;
}

#[tokio::test]
async fn a_cancel_gets_a_result_that_is_purged_while_it_waits_for_room() {
    let shell = with_little_room("");
    let script = format!("yes | head -c {STALLED_LEN}; echo >printed; await never");
    let cancel = async {
        let id = shell.submit(&script).await;
        shell.written("printed").await;
        shell.client.cancel(&id).await.unwrap()
    };
    assert_outlasts_a_purge(&shell, cancel).await;
}

/// The budget has room for the stalled download's task and one more. The call's task takes that once it is purged.
async fn assert_counts_after_its_purge(is_repeat: bool) {
    let shell = with_little_room("--max-unfinished-bytes 30MB --dedupe 1h");
    let (stalled, _) = stall_a_download(&shell).await;
    let script = format!("yes | head -c {STALLED_LEN}");
    let request = shell.request(&script);
    if is_repeat {
        shell.client.submit(request.clone()).await.unwrap();
        until_tasks_have_ended(&shell, 3).await;
    }
    let push_it_out = async {
        if is_repeat {
            shell.server.logs(&["message repeated"]).await;
        }
        until_tasks_have_ended(&shell, 3).await;
        let mut ids = Vec::new();
        for count in 4..=6 {
            ids.push(shell.submit(&script).await);
            until_tasks_have_ended(&shell, count).await;
        }
        drop(stalled);
        ids
    };
    let (task, ids) = tokio::join!(shell.client.send(request), push_it_out);
    assert_eq!(text(artifact(&task.unwrap(), "output")).len(), STALLED_LEN);
    for (id, expected) in ids[1..]
        .iter()
        .zip([("COMPLETED", ""), ("FAILED", "limit")])
    {
        assert_eq!(ending(&shell.client.get(id).await.unwrap()), expected);
    }
    assert_eq!(ending(&shell.run(&script).await), ("COMPLETED", ""));
}

#[tokio::test]
async fn a_purged_task_counts_while_its_send_waits_for_room() {
    assert_counts_after_its_purge(false).await;
}

#[tokio::test]
async fn a_purged_task_counts_while_a_later_call_waits_for_room() {
    assert_counts_after_its_purge(true).await;
}

#[tokio::test]
async fn a_turn_waits_for_room_for_its_references_and_can_be_canceled_meanwhile() {
    let shell = Shell::jsonl(
        Launch::new(),
        &[
            &["--max-input-bytes", "1MB"][..],
            &crate::support::shell::LONG_GRACE,
        ]
        .concat(),
    );
    let large = shell
        .run(r#"chunk a "$(seq -s, 60000)"; status completed"#)
        .await;
    let submit = async |script| {
        let request = demo::with(
            shell.request(script),
            "message.referenceTaskIds",
            [id(&large)],
        );
        shell.client.submit(request).await.unwrap()
    };
    submit("echo >first; await go; status completed").await;
    shell.written("first").await;
    let canceled = submit("echo >canceled").await;
    let waiting = submit("echo ${#line} >waited; status completed").await;

    assert_eq!(
        ending(&shell.run("status completed").await),
        ("COMPLETED", "")
    );
    assert_eq!(
        state(&shell.client.cancel(&canceled).await.unwrap()),
        "CANCELED"
    );
    assert_eq!(shell.read("canceled") + &shell.read("waited"), "");
    shell.release("go");
    shell.client.wait_for(&waiting, "COMPLETED").await;
    assert!(shell.read("waited").trim().parse::<usize>().unwrap() > 300_000);
}

#[tokio::test]
async fn a_task_that_may_get_a_bare_reply_shows_while_it_waits_for_room() {
    let server = Server::start(&["--max-input-bytes", "1MB"]);
    let client = server.client();
    let filler = "x".repeat(400_000);
    let submit = async |word| {
        let request = say(&format!("{word} {filler}"));
        client.submit(request).await.unwrap()
    };
    let held = submit("hold").await;
    let (canceled, replied) = (submit("reply").await, submit("reply").await);

    assert_eq!(state(&client.get(&replied).await.unwrap()), "WORKING");
    assert_eq!(state(&client.cancel(&canceled).await.unwrap()), "CANCELED");
    client.cancel(&held).await.unwrap();
    let task = client.wait_for(&replied, "COMPLETED").await;
    assert!(text(&task["status"]["message"]) == filler);
}

#[tokio::test]
async fn a_request_counts_by_what_it_decodes_to() {
    let server = Server::start(&["--max-buffered-bytes", "2MB", "--max-request-bytes", "1MB"]);
    let records = vec![json!({"a": 1}); 5000];
    let request = |word| {
        demo::with(
            say(word),
            "message.parts",
            json!([{"text": word}, {"data": records}]),
        )
    };
    let holder = Client::new(Binding::Rest, &server.address);
    let held = request("hold");
    let _holding = tokio::spawn(async move { holder.send(held).await });
    eventually("the first is stored", async || {
        (get(&server, "/tasks?historyLength=0", &[]).await.json()["totalSize"] == 1).then_some(())
    })
    .await;
    for binding in [Binding::Grpc, Binding::JsonRpc] {
        let refused = Client::new(binding, &server.address)
            .send(request("echo"))
            .await;
        assert!(
            refused
                .unwrap_err()
                .message
                .contains("--max-buffered-bytes")
        );
    }
    assert_eq!(state(&server.client().run("echo small").await), "COMPLETED");
}

#[tokio::test]
async fn a_full_memory_store_cuts_the_large_task_and_spares_the_small_one() {
    let shell = Shell::text(Launch::new(), &["--max-unfinished-bytes", "1MB"]);
    let small = shell.submit("await go; echo hello").await;
    let large = shell.run("yes").await;
    assert_eq!(ending(&large), ("FAILED", "limit"));
    assert!(crate::support::shell::note(&large).contains("--max-unfinished-bytes"));
    assert!((900_000..1_500_000).contains(&text(artifact(&large, "output")).len()));
    shell.release("go");
    shell.client.wait_for(&small, "COMPLETED").await;
}

/// A small task's output is never refused, so together these hold more than the whole budget.
#[tokio::test]
async fn a_caller_who_is_past_its_half_leaves_the_other_half_free() {
    let tokens = "ann:token-of-ann-0123456789\nbob:token-of-bob-0123456789\n";
    let options = ["--tokens", "tokens", "--max-unfinished-bytes", "200KB"];
    let mut shell = Shell::text(Launch::new().file("tokens", tokens), &options);
    shell.client = shell.client.with_token("token-of-ann-0123456789");
    let mut ids = Vec::new();
    for _ in 0..5 {
        let script = "await go; yes | head -c 50000; await never";
        ids.push(shell.submit(script).await);
    }
    shell.release("go");
    for id in &ids {
        eventually("all of its output is stored", async || {
            (shell.produced(id, "output").await.len() == 50_000).then_some(())
        })
        .await;
    }
    let refused = shell.client.send(say("echo more")).await.unwrap_err();
    assert!(refused.message.contains("half of --max-unfinished-bytes"));
    let bob = shell.server.client().with_token("token-of-bob-0123456789");
    assert_eq!(state(&bob.run("echo hello").await), "COMPLETED");
}

#[tokio::test]
async fn one_callers_output_takes_only_half_of_the_memory_store() {
    let launch = Launch::new().file("tokens", "ann:token-of-ann-0123456789\n");
    let options = ["--tokens", "tokens", "--max-unfinished-bytes", "4MB"];
    let mut shell = Shell::text(launch, &options);
    shell.client = shell.client.with_token("token-of-ann-0123456789");
    let large = shell.run("yes").await;
    assert_eq!(ending(&large), ("FAILED", "limit"));
    assert!(crate::support::shell::note(&large).contains("half of --max-unfinished-bytes"));
    assert!((1_900_000..2_500_000).contains(&text(artifact(&large, "output")).len()));
}
