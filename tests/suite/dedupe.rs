//! `--dedupe`: a retry of a message gets what the first try got.

use std::time::{Duration, Instant};

use crate::support::common::demo::*;
use crate::support::common::*;
use futures_util::future::join_all;

on_every_setup!(
    retries_get_the_same_task,
    a_request_can_ask_for_it_on_any_server,
    a_retried_follow_up_runs_once,
    a_retry_gets_the_same_bare_reply,
    a_refused_message_may_be_sent_again,
    a_message_id_is_forgotten_in_time,
    a_retry_that_meets_the_purge_gets_the_old_task_or_a_new_one,
);

async fn retries_get_the_same_task(setup: Setup) {
    let (_server, client) = demo(setup, &["--dedupe", "1h"]);
    let request = say("chunks 3 10");
    let answers = join_all((0..8).map(|_| client.send(request.clone()))).await;
    let task = client.send(request.clone()).await.unwrap();
    assert_eq!(
        (state(&task), text(artifact(&task, "output")).len()),
        ("COMPLETED", 3 * 64)
    );
    assert_eq!(answers, vec![Ok(task.clone()); 8]);
    let events = client
        .stream("SendStreamingMessage", request.clone())
        .await
        .unwrap()
        .rest()
        .await;
    assert_eq!(events, [json!({"task": task})]);

    for (path, other) in [
        ("message.parts", json!([{"text": "other"}])),
        ("message.contextId", json!("other")),
    ] {
        let answer = client.send(with(request.clone(), path, other)).await;
        assert_eq!(
            client.refused(answer, "INVALID_PARAMS").field,
            "message.messageId"
        );
    }

    let request = say("hold");
    let held = client.submit(request.clone()).await.unwrap();
    let (followed, events) = client.follow(request).await;
    client.cancel(&held).await.unwrap();
    assert_eq!(
        (followed, states(&events.rest().await)),
        (held, vec!["CANCELED"])
    );
    assert_eq!(client.count_tasks().await, 2);
}

async fn a_request_can_ask_for_it_on_any_server(setup: Setup) {
    let (_server, client) = demo(setup, &[]);
    let asking = |value: Value| {
        let mut request = say("chunks 1 0");
        request["metadata"] = json!({"a2ad.dedupe": value});
        request
    };
    for (value, tasks) in [(true, 1), (false, 4)] {
        let request = asking(value.into());
        for task in join_all((0..3).map(|_| client.send(request.clone()))).await {
            assert_eq!(state(&task.unwrap()), "COMPLETED");
        }
        assert_eq!(client.count_tasks().await, tasks);
    }
    let answer = client.send(asking("yes".into())).await;
    assert_eq!(
        client.refused(answer, "INVALID_PARAMS").field,
        "metadata.a2ad.dedupe"
    );
}

async fn a_retried_follow_up_runs_once(setup: Setup) {
    let (_server, client) = demo(setup, &["--dedupe", "1h"]);
    let task_id = client.ask().await;
    for (word, ending, messages) in [("ask", "INPUT_REQUIRED", 4), ("echo done", "COMPLETED", 5)] {
        let request = say_to(&task_id, word);
        let mut answers = join_all((0..4).map(|_| client.send(request.clone()))).await;
        answers.push(client.send(request).await);
        let task = client.get(&task_id).await.unwrap();
        assert_eq!(
            (state(&task), items(&task["history"]).len()),
            (ending, messages)
        );
        assert_eq!(answers, vec![Ok(task); 5]);
    }
}

async fn a_retry_gets_the_same_bare_reply(setup: Setup) {
    let (_server, client) = demo(setup, &["--dedupe", "1h"]);
    let request = say("reply hello");
    let answers = join_all((0..4).map(|_| client.call("SendMessage", request.clone()))).await;
    let reply = client.call("SendMessage", request.clone()).await.unwrap();
    assert_eq!(text(&reply["message"]), "hello");
    assert_eq!(answers, vec![Ok(reply.clone()); 4]);
    assert_eq!(
        client
            .stream("SendStreamingMessage", request)
            .await
            .unwrap()
            .rest()
            .await,
        [reply]
    );
    assert_eq!(client.count_tasks().await, 0);
}

async fn a_refused_message_may_be_sent_again(setup: Setup) {
    let (_server, client) = demo(setup, &["--dedupe", "1h", "--max-tasks", "1"]);
    let (first, second) = (say("ask"), say("echo"));
    let waiting = client.send(first.clone()).await.unwrap();
    client.refused(client.send(second.clone()).await, "RESOURCE_EXHAUSTED");
    assert_eq!(
        client.send(first).await.unwrap(),
        waiting,
        "a retry needs no room"
    );
    client.cancel(id(&waiting)).await.unwrap();
    assert_eq!(state(&client.send(second).await.unwrap()), "COMPLETED");
}

async fn a_message_id_is_forgotten_in_time(setup: Setup) {
    for (args, window) in [
        (&[][..], 0),
        (&["--dedupe", "200ms"], 200),
        (&["--dedupe", "1h", "--retain", "200ms"], 200),
    ] {
        let (_server, client) = demo(setup, args);
        let (request, start) = (say("echo"), Instant::now());
        let first = client.send(request.clone()).await.unwrap();
        eventually("a retry makes a new task", async || {
            (client.send(request.clone()).await.unwrap()["id"] != first["id"]).then_some(())
        })
        .await;
        assert!(start.elapsed() >= Duration::from_millis(window), "{args:?}");
    }
}

/// Enough retries at once that some are under way as their tasks are purged.
async fn a_retry_that_meets_the_purge_gets_the_old_task_or_a_new_one(setup: Setup) {
    let (_server, client) = demo(setup, &["--dedupe", "1h", "--retain", "0s"]);
    let lane = async |word| {
        let (request, give_up) = (say(word), Instant::now() + PATIENCE);
        let first = client.call("SendMessage", request.clone()).await.unwrap();
        while client.call("SendMessage", request.clone()).await.unwrap() == first {
            assert!(Instant::now() < give_up, "the task is never purged");
        }
    };
    join_all(["echo", "reply hi"].repeat(16).into_iter().map(lane)).await;
}
