//! Which task a cancel reaches.

use super::*;

async fn hold(session: &Session<'_>, id: u32, context: &str) -> (Messages, String) {
    let arguments = json!({"message": "hold", "contextId": context});
    let call = session.start(id, "demo", arguments).await;
    let query = json!({"contextId": context, "status": "TASK_STATE_WORKING"});
    let task = eventually("the task works", async || {
        let page = session
            .server
            .client()
            .call("ListTasks", query.clone())
            .await;
        page.unwrap()["tasks"][0]["id"].as_str().map(str::to_owned)
    });
    (call, task.await)
}

#[tokio::test]
async fn a_call_that_only_waits_never_cancels_another_clients_task() {
    let server = Server::start(&[]);
    let task = server.client().submit(say("hold")).await.unwrap();
    let call = new_call(&server, json!({"arguments": {"taskId": task}})).await;
    until_streams(&server, 1.0).await;
    drop(call);
    until_streams(&server, 0.0).await;

    let session = Session::open(&server, json!({})).await;
    let mut call = session.start(1, "demo", json!({"taskId": task})).await;
    session.cancel(1).await;
    assert_eq!(call.news().await, None);
    still_works(&server, &task).await;
}

#[tokio::test]
async fn a_session_cancels_its_own_task_through_a_call_that_waits() {
    let server = Server::start(&[]);
    let own = Session::open(&server, json!({})).await;
    let other = Session::open(&server, json!({})).await;
    let (_first_call, task) = hold(&own, 1, "a").await;
    for session in [&other, &own] {
        still_works(&server, &task).await;
        let mut call = session.start(2, "demo", json!({"taskId": task})).await;
        session.cancel(2).await;
        assert_eq!(call.news().await, None);
    }
    server.client().wait_for(&task, "CANCELED").await;
}

#[tokio::test]
async fn a_cancel_reaches_a_call_of_its_own_batch() {
    let server = Server::start(&[]);
    let session = Session::in_revision(&server, "2025-03-26", json!({})).await;
    let params = json!({"name": "demo", "arguments": {"message": "hold"}});
    let batch = json!([
        message(Some(1), "tools/call", params),
        message(None, "notifications/cancelled", json!({"requestId": 1})),
    ]);
    assert_eq!(session.post(batch).await.news().await, None);
    let page = server.client().call("ListTasks", json!({})).await.unwrap();
    assert_eq!(state(&page["tasks"][0]), "CANCELED");
}

#[tokio::test]
async fn a_client_that_gives_every_request_one_id_cancels_its_open_call() {
    let server = Server::start(&[]);
    let session = Session::open(&server, json!({})).await;
    let (_call, task) = hold(&session, 1, "a").await;
    session.call("demo", json!({"message": "echo quick"})).await;
    session.cancel(1).await;
    server.client().wait_for(&task, "CANCELED").await;
}

#[tokio::test]
async fn with_no_session_a_cancel_counts_only_if_it_can_mean_one_call() {
    let server = Server::start(&[]);
    let client = Session::none(&server);
    let (first, second) = (hold(&client, 7, "a").await, hold(&client, 7, "b").await);
    client.cancel(7).await;
    still_works(&server, &first.1).await;
    still_works(&server, &second.1).await;

    // Some clients send a cancel after each result.
    let (_call, open) = hold(&client, 1, "c").await;
    client.call("demo", json!({"message": "echo quick"})).await;
    client.cancel(1).await;
    still_works(&server, &open).await;

    let (_call, alone) = hold(&client, 8, "d").await;
    client.cancel(8).await;
    server.client().wait_for(&alone, "CANCELED").await;
}
