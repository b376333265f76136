//! `--max-running-per-caller` and `--rate`.

use crate::support::common::*;
use crate::support::fleet::{Fleet, on_every_store};
use crate::support::probes::{self, JSON};

on_every_store!(a_caller_at_its_limits_holds_up_no_other);

async fn a_caller_at_its_limits_holds_up_no_other(store: Store) {
    let fleet = Fleet::start(
        store,
        &[
            "--max-running",
            "5",
            "--max-running-per-caller",
            "2",
            "--rate",
            "20/1h",
        ],
    );
    // On PostgreSQL the other replica takes two as well.
    let running = 2 * fleet.shells.len();
    let (ann, bob) = (fleet.client(0, "ann"), fleet.client(0, "bob"));
    let hold = || fleet.request("", r#"echo ran >>"$SITE/journal"; await "$SITE/go""#);
    let mut tasks = Vec::new();
    for _ in 0..20 {
        tasks.push(ann.submit(hold()).await.unwrap());
    }
    let refusal = ann.submit(hold()).await.unwrap_err();
    assert!(
        refusal.reason == "RESOURCE_EXHAUSTED" && refusal.has_retry_info,
        "{refusal:?}"
    );
    eventually("her turns run", async || {
        (fleet.journal().len() == running).then_some(())
    })
    .await;
    for _ in 0..5 {
        assert_eq!(
            state(&bob.send(fleet.request("", "")).await.unwrap()),
            "COMPLETED"
        );
    }
    assert_eq!(fleet.journal().len(), running);
    fleet.release("go");
    for task in tasks {
        ann.wait_for(&task, "COMPLETED").await;
    }
}

#[tokio::test]
async fn only_new_tasks_count_and_a_refusal_says_when_to_come_back() {
    let server = Server::start(&["--rate", "2/h", "--dedupe", "1h"]);
    let (client, first) = (server.client(), say("ask"));
    let asked = client.send(first.clone()).await.unwrap();
    for _ in 0..3 {
        assert_eq!(id(&client.send(first.clone()).await.unwrap()), id(&asked));
        client.answer(id(&asked), "ask").await.unwrap();
    }
    assert_eq!(state(&client.run("echo second").await), "COMPLETED");

    let refused = probes::fetch(
        &server,
        "POST /message:send",
        &[JSON],
        &say("third").to_string(),
    )
    .await;
    let seconds: u32 = refused.headers["retry-after"]
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        refused.status == 429 && (3000..=3600).contains(&seconds),
        "{refused:?}"
    );
    assert!(
        refused
            .text
            .contains(&format!(r#""retryDelay":"{seconds}s""#)),
        "{refused:?}"
    );
    assert_eq!(id(&client.send(first).await.unwrap()), id(&asked));
    assert_eq!(state(&client.cancel(id(&asked)).await.unwrap()), "CANCELED");
}

#[tokio::test]
async fn a_child_counts_against_its_roots_caller_and_has_a_place_of_its_own() {
    let file = format!(
        "rate = '3/1h'\nmax-running-per-caller = 1\n[agents.parent]\nmay-call = ['child']\n\
         command = ['{}', 'send', '--agent', 'child']\n[agents.child]\ncommand = ['cat']",
        env!("CARGO_BIN_EXE_a2ad")
    );
    let server = Launch::new()
        .file("a2ad.toml", file)
        .start(&["--config", "a2ad.toml"]);
    assert_eq!(state(&server.client().run("one").await), "COMPLETED");
    let second = server.client().run("two").await;
    assert!(
        text(&second["status"]["message"]).contains("--rate"),
        "{second}"
    );
}

#[tokio::test]
async fn a_rate_counts_where_it_is_set() {
    let file = "rate = '2/1h'
        [agents.own]\nrate = '2/1h'\n[agents.other]\nrate = '2/1h'\n[agents.shares]\n[agents.too]";
    let accepted = async |options: &[&str]| {
        let launch = Launch::new().file("a2ad.toml", file);
        let server = launch.env("A2AD_CONFIG", "a2ad.toml").start(options);
        let mut counts = Vec::new();
        for agent in ["own", "other", "shares", "too"] {
            let mut count = 0;
            for mut request in ["1", "2", "3"].map(say) {
                request["tenant"] = agent.into();
                count += u32::from(server.client().send(request).await.is_ok());
            }
            counts.push(count);
        }
        counts
    };
    assert_eq!(accepted(&[]).await, [2, 2, 2, 0]);
    assert_eq!(accepted(&["--rate", "2/1h"]).await, [2, 0, 0, 0]);
}
