//! A task's limits and costs follow what it holds, and not how much it has ever written.
#![cfg(feature = "sqlite")]

use crate::support::common::*;
use crate::support::durable::*;
use crate::support::fleet::on_every_store;

/// Each order is a word and a count. The agent starts on it once a file has appeared.
const AGENT: &str = r#"
read -r turn
printf '%s\n' "$turn" >>"$SITE/$A2A_TASK_ID.turns"
count=$(printf '%s' "$turn" | sed -n 's/.*"text":"\(drafts\|tomes\|notes\) \([0-9]*\)".*/\2/p')
echo '{"type":"chunk","id":"output","text":"so far"}'
while [ -d "$SITE" ] && [ ! -e "$SITE/open" ]; do sleep 0.02; done
case $turn in
*'"text":"finish"'*) exec echo '{"type":"status","state":"completed"}' ;;
*'"text":"drafts '*) seq -f '{"type":"artifact","id":"draft","text":"%0100000.0f"}' "$count" ;;
*'"text":"tomes '*) seq -f '{"type":"artifact","id":"draft","text":"%02500000.0f"}' "$count" ;;
*) seq -f '{"type":"status","state":"working","text":"step %.0f"}' "$count" ;;
esac
echo '{"type":"chunk","id":"output","text":", done"}'
echo '{"type":"status","state":"input_required","text":"More?","memo":7}'
"#;

on_every_store!(
    replaced_artifacts_stop_counting,
    old_progress_notes_stop_counting,
    a_stream_that_keeps_within_the_limit_gets_every_draft,
    a_stream_that_is_too_far_behind_gets_an_error_and_no_gap,
    a_webhook_that_is_too_far_behind_gets_the_whole_task,
);

fn serve(site: &Site, max_task_bytes: &str) -> Server {
    let options = [
        "--max-task-bytes",
        max_task_bytes,
        "--push-allow",
        "127.0.0.1",
    ];
    Launch::new()
        .file("agent.sh", AGENT)
        .env("A2AD_STORE", &site.url)
        .env("SITE", site.path("").to_str().unwrap())
        .start(&[&options[..], &["--mode", "jsonl", "--", "sh", "agent.sh"]].concat())
}

fn draft_number(draft: &Value) -> Option<u64> {
    text(draft).parse().ok()
}

/// Runs an order that writes many times the limit, and then one more turn.
async fn outgrow(site: &Site, order: &str) -> Value {
    let server = serve(site, "300KB");
    let client = server.client();
    site.open_gate();
    let asked = client.run(order).await;
    assert_eq!(
        (state(&asked), &*output(&asked)),
        ("INPUT_REQUIRED", "so far, done")
    );
    assert_eq!(client.get(id(&asked)).await.unwrap(), asked);
    let page = client
        .call("ListTasks", json!({"includeArtifacts": true}))
        .await;
    assert_eq!(page.unwrap()["tasks"][0], asked);
    if site.url != "memory" {
        let is_trimmed = async || (site.count("segments WHERE end_at < 100000") == 0).then_some(());
        eventually("the first segments are gone", is_trimmed).await;
    }

    let ended = client.answer(id(&asked), "finish").await.unwrap();
    assert_eq!(state(&ended), "COMPLETED");
    assert_eq!(history(&ended), [order, "More?", "finish"]);
    let second = &site.turns(id(&ended))[1];
    assert_eq!(
        (&*text(&second["message"]), &second["memo"]),
        ("finish", &json!(7))
    );
    ended
}

async fn replaced_artifacts_stop_counting(store: Store) {
    let drafts = 100;
    let task = outgrow(&Site::new(store), &format!("drafts {drafts}")).await;
    assert_eq!(task["artifacts"][0]["artifactId"], "output");
    assert_eq!(draft_number(&task["artifacts"][1]), Some(drafts));
}

async fn old_progress_notes_stop_counting(store: Store) {
    outgrow(&Site::new(store), "notes 10000").await;
}

/// The drafts that reach a stream which takes nothing until the agent is done, and how it ends.
async fn read_late(store: Store, max_task_bytes: &str) -> (u64, Option<Failure>) {
    let site = Site::new(store);
    let server = serve(&site, max_task_bytes);
    let client = server.client();
    let id = running(&client, say("drafts 100")).await;
    let mut stream = client.subscribe(&id).await.unwrap();
    site.open_gate();
    client.wait_for(&id, "INPUT_REQUIRED").await;
    client.cancel(&id).await.unwrap();
    let mut seen = 0;
    loop {
        match stream.try_next().await {
            Ok(Some(event)) => {
                if let Some(number) = draft_number(&event["artifactUpdate"]["artifact"]) {
                    seen += 1;
                    assert_eq!(number, seen);
                }
            }
            end => return (seen, end.err()),
        }
    }
}

async fn a_stream_that_keeps_within_the_limit_gets_every_draft(store: Store) {
    assert_eq!(read_late(store, "11MB").await, (100, None));
}

async fn a_stream_that_is_too_far_behind_gets_an_error_and_no_gap(store: Store) {
    let failure = read_late(store, "300KB").await.1.expect("an error");
    assert_eq!(failure.reason, "RESOURCE_EXHAUSTED");
    assert!(failure.message.contains("behind"), "{failure:?}");
}

async fn a_webhook_that_is_too_far_behind_gets_the_whole_task(store: Store) {
    let (site, receiver) = (Site::new(store), Receiver::closed());
    let server = serve(&site, "300KB");
    site.open_gate();
    let asked = server
        .client()
        .send(receiver.hook(say("drafts 30")))
        .await
        .unwrap();
    if store != Store::Memory {
        let is_trimmed = async || (site.count("segments WHERE end_at < 100000") == 0).then_some(());
        eventually("the first segments are gone", is_trimmed).await;
    }
    receiver.open();
    receiver.story("INPUT_REQUIRED").await;
    let events = receiver.events();
    let task = &events[0]["task"];
    assert_eq!((id(task), &output(task)[..6]), (id(&asked), "so far"));
    let updates = events
        .iter()
        .map(|event| &event["artifactUpdate"]["artifact"]);
    let drafts = [artifact(task, "draft")].into_iter().chain(updates);
    let numbers: Vec<u64> = drafts.filter_map(draft_number).collect();
    assert_eq!(numbers, Vec::from_iter(numbers[0]..=30));
}

/// No transaction is large, and the pieces of old prefixes and of trimmed segments go.
#[tokio::test]
async fn sqlite_keeps_a_large_compacted_prefix_in_pieces() {
    let site = Site::new(Store::Sqlite);
    let server = serve(&site, "3MB");
    let client = server.client();
    site.open_gate();
    let asked = client.run("tomes 8").await;
    assert_eq!(draft_number(artifact(&asked, "draft")), Some(8));
    eventually("only the newest pieces are left", async || {
        let of_prefix = "SELECT 1 FROM checkpoints WHERE pieces.end_at > pieces_from AND pieces.end_at <= pieces_to";
        let of_segment = "SELECT 1 FROM segments WHERE pieces.end_at > pieces_from AND pieces.end_at <= end_at";
        let stray = format!("pieces WHERE NOT EXISTS ({of_prefix}) AND NOT EXISTS ({of_segment})");
        let is_compacted = site.count("checkpoints WHERE end_at > 15000000 AND length(events) = 1048576") == 1;
        (is_compacted && site.count(&stray) == 0).then_some(())
    })
    .await;
    assert_eq!(site.count("pieces WHERE end_at <= 0"), 2);
    assert!(client.get(id(&asked)).await.unwrap() == asked);
}
