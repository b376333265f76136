//! What every [`Store`] must do. A new store adds a line to `contract!` and its place to `subject.rs`, and passes.

mod subject;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use prost::Message as _;

use self::subject::*;
use super::page::Query;
use super::*;
use crate::budget::Permit;
use crate::clock;
use crate::error::{ErrorKind, Result};
use crate::pb::part::Content;
use crate::pb::{Artifact, ListTasksRequest, ListTasksResponse, Message, Part, Task, TaskState};
use crate::task::{
    ClientMessage, Command, Ending, Micros, Output, Owner, Report, SECOND, TaskId, TaskKey,
};

const LEASE: u64 = 7;
const MAX_TASKS: usize = 12;

macro_rules! contract {
    ($($rule:ident),* $(,)?) => {
        $(mod $rule {
            contract!(@on $rule memory);
            contract!(@on $rule sqlite #[cfg(feature = "sqlite")]);
            contract!(@on $rule postgres #[cfg(feature = "postgres")] #[ignore = "needs PostgreSQL; see .ci/run"]);
        })*
    };
    (@on $rule:ident $store:ident $(#[$attribute:meta])*) => {
        $(#[$attribute])*
        #[tokio::test]
        async fn $store() {
            let folder = tempfile::TempDir::new().unwrap();
            let subject = super::Subject::open(super::$store(folder.path())).await;
            let patience = super::Duration::from_secs(60);
            tokio::time::timeout(patience, super::$rule(subject)).await.expect("it is stuck");
        }
    };
}

contract!(
    a_write_shows_in_every_read_and_only_to_its_owner,
    a_refused_write_changes_nothing,
    of_writes_that_race_each_sees_the_one_before,
    a_reader_of_the_log_is_woken_and_gets_every_byte,
    a_purged_task_is_not_kept_folded_for_a_reader_of_its_log,
    a_receipt_gives_the_first_task,
    no_large_read_succeeds_without_room,
    a_skeleton_needs_room_for_what_it_keeps,
    callers_take_turns_in_the_queue,
    timers_come_soonest_first,
    pages_hold_each_task_once_and_the_newest_first,
    a_serial_context_queues_one_task_at_a_time,
    an_ending_leaves_a_job_for_the_task_that_waits,
    a_context_lasts_as_long_as_its_tasks_and_leaves_a_job,
    a_purge_never_takes_the_context_of_a_new_task,
    unfinished_tasks_are_bounded,
);

async fn a_write_shows_in_every_read_and_only_to_its_owner(subject: Subject) {
    let (store, key) = (&subject.store, subject.send("ann", running()).await);
    let outputs = vec![
        Output::Artifact(Artifact::new("a", "result")),
        Output::End(Ending::completed()),
    ];
    let committed = subject.apply(&key, report(1, outputs)).await.unwrap();
    assert!(committed.ended_by.is_some());
    assert!(store.head(&key).await.unwrap().head.is_finished());
    let task = Task::decode(store.task(&key, &mut Permit::unlimited()).await.unwrap()).unwrap();
    assert_eq!(
        (task.history[0].text(), &task.artifacts[0].parts[..]),
        ("hello".into(), &["result".into()][..])
    );
    assert_eq!(task.status.unwrap().state(), TaskState::Completed);
    assert_eq!(store.owner_of(key.id).await.unwrap(), key.owner);
    assert_eq!(store.agents().await.unwrap(), ["agent".into()]);

    let other_agent = Owner {
        agent: "other".into(),
        ..owner("ann")
    };
    for stranger in [owner("bob"), other_agent].map(|owner| owner.key(key.id)) {
        let not_found = Some(ErrorKind::TaskNotFound);
        assert_eq!(kind(store.head(&stranger).await), not_found);
        assert_eq!(
            kind(store.task(&stranger, &mut Permit::unlimited()).await),
            not_found
        );
        assert_eq!(
            kind(
                subject
                    .apply(&stranger, Command::Cancel(crate::task::Reason::Client))
                    .await
            ),
            not_found
        );
    }
    assert_eq!(subject.list("bob", Default::default()).await.total_size, 0);
}

async fn a_refused_write_changes_nothing(subject: Subject) {
    let key = subject.send("ann", running()).await;
    subject.apply(&key, completion()).await.unwrap();
    let before = subject
        .store
        .task(&key, &mut Permit::unlimited())
        .await
        .unwrap();
    let answer = ClientMessage {
        creates_task: false,
        ..queued()
    };
    for command in [
        Command::Cancel(crate::task::Reason::Client),
        Command::Send(answer.into()),
    ] {
        assert!(subject.apply(&key, command).await.is_err());
    }
    assert_eq!(
        subject
            .store
            .task(&key, &mut Permit::unlimited())
            .await
            .unwrap(),
        before
    );
}

async fn of_writes_that_race_each_sees_the_one_before(subject: Subject) {
    let key = subject.send("ann", queued()).await;
    let starts = join_all((1..20).map(|lease| subject.apply(&key, Command::Start { lease }))).await;
    let has_won = |(lease, start): &(u64, Result<Committed>)| {
        start.as_ref().unwrap().task.head.turn_of(*lease).is_some()
    };
    assert_eq!((1..).zip(starts).filter(has_won).count(), 1);
}

async fn a_reader_of_the_log_is_woken_and_gets_every_byte(subject: Subject) {
    let key = subject.send("ann", running()).await;
    let StoredTask { head, log, .. } = subject.store.head(&key).await.unwrap();
    let permit = &mut Permit::unlimited();
    let mut read = log.read(head.log_len, permit);
    assert!((&mut read).now_or_never().is_none());
    let (appended, committed) = tokio::join!(read, subject.apply(&key, completion()));
    let before = log.prefix(head.log_len, permit).await.unwrap().concat();
    let whole = log
        .prefix(committed.unwrap().task.head.log_len, permit)
        .await
        .unwrap()
        .concat();
    assert_eq!([before, appended.unwrap().into()].concat(), whole);
}

async fn no_large_read_succeeds_without_room(subject: Subject) {
    let (store, key) = (&subject.store, subject.send("ann", running()).await);
    let large = Artifact::new("a", "x".repeat(READ_AHEAD_BYTES + 1));
    let StoredTask { head, log, .. } = subject
        .apply(&key, report(1, vec![Output::Artifact(large)]))
        .await
        .unwrap()
        .task;
    let budget = crate::budget::Budget::new(1 << 22, crate::budget::SMALL_BYTES, "");
    let mut all = budget.permit(&Arc::default());
    all.charge(1 << 22).unwrap();
    let permit = || budget.permit(&Arc::default());
    let page = |artifacts| {
        Query::new(ListTasksRequest {
            include_artifacts: Some(artifacts),
            ..Default::default()
        })
        .unwrap()
    };
    for expected in [Some(ErrorKind::Exhausted), None] {
        assert_eq!(kind(store.task(&key, &mut permit()).await), expected);
        assert_eq!(
            kind(log.prefix(head.log_len, &mut permit()).await),
            expected
        );
        assert_eq!(
            kind(store.list(&key.owner, &page(true), &mut permit()).await),
            expected
        );
        assert_eq!(
            kind(store.list(&key.owner, &page(false), &mut permit()).await),
            None
        );
        all.shrink_to(0);
    }
    // A running task is in memory a second time while it is put on the page, so room for the page is not enough.
    all.charge((1 << 22) - READ_AHEAD_BYTES * 3 / 2).unwrap();
    let listed = store.list(&key.owner, &page(true), &mut permit()).await;
    assert_eq!(kind(listed), Some(ErrorKind::Exhausted));
}

async fn a_skeleton_needs_room_for_what_it_keeps(subject: Subject) {
    let budget = crate::budget::Budget::new(1 << 22, crate::budget::SMALL_BYTES, "");
    let mut all = budget.permit(&Arc::default());
    all.charge(1 << 22).unwrap();
    let long = "x".repeat(READ_AHEAD_BYTES);
    let url = Part::from(Content::Url(long.clone()));
    for (parts, expected) in [
        (vec![Part::from(long)], None),
        (vec![url], Some(ErrorKind::Exhausted)),
        (vec![Part::from("x"); 20_000], Some(ErrorKind::Exhausted)),
    ] {
        let key = subject.send("ann", running()).await;
        let mut artifact = Artifact::new("a", "");
        artifact.parts = parts;
        let outputs = vec![Output::Artifact(artifact)];
        let task = subject.apply(&key, report(1, outputs)).await.unwrap().task;
        let permit = &mut budget.permit(&Arc::default());
        let skeletons = task.log.skeletons(task.head.log_len, permit).await;
        assert_eq!(kind(skeletons), expected);
    }
}

async fn a_purged_task_is_not_kept_folded_for_a_reader_of_its_log(subject: Subject) {
    let key = subject.send("ann", running()).await;
    let large = Output::Artifact(Artifact::new("a", "x".repeat(READ_AHEAD_BYTES)));
    let outputs = vec![large, Output::End(Ending::completed())];
    let committed = subject.apply(&key, report(1, outputs)).await;
    let log = committed.unwrap().task.log;
    subject.purge_all().await;
    // Another thread frees what is large.
    while log.final_task().is_some() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn a_large_write_is_encoded_without_the_lock_and_undoes_no_write_that_came_meanwhile() {
    let signals = Arc::new(Signals::new());
    let store = Arc::new(memory::MemoryStore::new(LIMITS, signals.clone()));
    let (table, store) = (&store.table, store.clone());
    let subject = Subject { store, signals };
    for is_overtaken in [false, true] {
        let key = subject.send("ann", running()).await;
        let large = Artifact::new("a", "x".repeat(READ_AHEAD_BYTES));
        let write = Write::new(key.clone(), report(1, vec![Output::Artifact(large)]));
        let rehearsal = &mut None;
        drop(plan::lock_for(table, &write, rehearsal));
        assert!(rehearsal.is_some());
        if is_overtaken {
            let cancel = Command::Cancel(crate::task::Reason::Client);
            subject.apply(&key, cancel).await.unwrap();
        }
        let applied = table.lock().apply(&write, clock::now(), rehearsal);
        let head = applied.unwrap().committed.task.head;
        assert_eq!(rehearsal.is_some(), is_overtaken);
        assert_eq!(head.turn().unwrap().stop.is_some(), is_overtaken);
        assert!(head.size() > READ_AHEAD_BYTES as u64);
    }
}

async fn a_receipt_gives_the_first_task(subject: Subject) {
    let send = async |text: &str| {
        let write = Write::with_receipt(
            owner("ann").key(TaskId::now_v7()),
            Command::Send(queued().into()),
            Some(Receipt::new(&owner("ann"), &text.into(), Micros::MAX)),
        );
        Ok(subject.store.write(&write).await?.task.id)
    };
    let ids = join_all(["same"; 5].map(send)).await;
    let first = *ids[0].as_ref().unwrap();
    assert!(
        ids.into_iter()
            .all(|id: Result<TaskId>| id.unwrap() == first)
    );
    assert!(send("other content under the same id").await.is_err());
    assert_eq!(subject.store.counts().await.unwrap().queued, 1);
}

async fn callers_take_turns_in_the_queue(subject: Subject) {
    let signal = subject.signals.watch_queue(&"agent".into());
    let mut keys = Vec::new();
    for caller in ["ann", "ann", "ann", "bob", "cat"] {
        keys.push(subject.send(caller, queued()).await);
    }
    signal.wait().await;
    let order = |places: &[usize]| {
        places
            .iter()
            .map(|place| keys[*place].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        subject.store.queued(&owner(""), 9).await.unwrap(),
        order(&[0, 3, 4, 1, 2])
    );
    assert_eq!(
        subject.store.queued(&owner("ann"), 3).await.unwrap(),
        order(&[3, 4, 0])
    );
    subject
        .apply(&keys[0], Command::Cancel(crate::task::Reason::Client))
        .await
        .unwrap();
    assert_eq!(
        subject.store.queued(&owner(""), 1).await.unwrap(),
        order(&[1])
    );
}

async fn timers_come_soonest_first(subject: Subject) {
    let within = |minutes: i64| ClientMessage {
        timeout: Some(minutes * 60 * SECOND),
        ..queued()
    };
    let late = subject.send("ann", within(20)).await;
    let soon = subject.send("ann", within(10)).await;
    subject.send("ann", queued()).await;
    let timers = subject.store.timers(9).await.unwrap();
    assert!(timers[0].due_at > clock::now());
    assert_eq!(
        timers
            .into_iter()
            .map(|timer| timer.key)
            .collect::<Vec<_>>(),
        [soon.clone(), late]
    );
    subject
        .apply(&soon, Command::Cancel(crate::task::Reason::Client))
        .await
        .unwrap();
    assert_eq!(subject.store.timers(9).await.unwrap().len(), 1);
}

async fn pages_hold_each_task_once_and_the_newest_first(subject: Subject) {
    subject
        .send(
            "ann",
            ClientMessage {
                may_reply: true,
                ..running()
            },
        )
        .await;
    let mut ids = Vec::new();
    for number in 0..5 {
        let key = subject.send("ann", running()).await;
        if number % 2 == 0 {
            subject.apply(&key, completion()).await.unwrap();
        }
        ids.insert(0, key.id.to_string());
    }
    let (mut listed, mut page_token) = (Vec::new(), String::new());
    for _ in 0..3 {
        let request = ListTasksRequest {
            page_size: Some(2),
            page_token,
            ..Default::default()
        };
        let page = subject.list("ann", request).await;
        assert_eq!(page.total_size, 5, "the hidden task does not count");
        listed.extend(page.tasks.into_iter().map(|task| task.id));
        page_token = page.next_page_token;
    }
    assert_eq!((listed, page_token), (ids, String::new()));
    let completed = ListTasksRequest {
        status: TaskState::Completed.into(),
        ..Default::default()
    };
    assert_eq!(subject.list("ann", completed).await.tasks.len(), 3);
}

async fn a_serial_context_queues_one_task_at_a_time(subject: Subject) {
    let mut keys = Vec::new();
    for _ in 0..3 {
        keys.push(
            subject
                .send(
                    "ann",
                    ClientMessage {
                        is_serial: true,
                        ..queued()
                    },
                )
                .await,
        );
    }
    for key in keys {
        assert_eq!(
            subject.store.queued(&owner(""), 9).await.unwrap(),
            std::slice::from_ref(&key)
        );
        subject
            .apply(&key, Command::Cancel(crate::task::Reason::Client))
            .await
            .unwrap();
    }
}

async fn an_ending_leaves_a_job_for_the_task_that_waits(subject: Subject) {
    let (store, older, by) = (
        &subject.store,
        subject.send("ann", running()).await,
        TaskId::now_v7(),
    );
    subject
        .apply(&older, Command::Supersede { by })
        .await
        .unwrap();
    assert_eq!(store.jobs(JobKind::Unblock, 9).await.unwrap(), []);
    let mut signal = subject.signals.jobs.subscribe();
    subject.apply(&older, completion()).await.unwrap();
    signal.changed().await.unwrap();
    let jobs = store.jobs(JobKind::Unblock, 9).await.unwrap();
    assert_eq!(jobs.iter().map(Job::task).collect::<Vec<_>>(), [by]);
    assert_eq!(store.jobs(JobKind::Unblock, 9).await.unwrap(), jobs);
    store.finish_jobs(&jobs).await.unwrap();
    assert_eq!(store.jobs(JobKind::Unblock, 9).await.unwrap(), []);
}

fn remembering(memo: &str) -> Command {
    report(
        1,
        vec![
            Output::ContextMemo(memo.into()),
            Output::End(Ending::completed()),
        ],
    )
}

async fn a_context_lasts_as_long_as_its_tasks_and_leaves_a_job(subject: Subject) {
    let (store, context) = (&subject.store, ContextKey::new(&owner("ann"), "context"));
    let with_folder = || ClientMessage {
        has_folder: true,
        ..running()
    };
    let first = subject.send("ann", with_folder()).await;
    let second = subject.send("ann", with_folder()).await;
    subject.apply(&first, remembering("1")).await.unwrap();
    assert_eq!(store.erase(&"bob".into()).await.unwrap(), 0);
    assert_eq!(store.erase(&"ann".into()).await.unwrap(), 1);
    assert_eq!(
        kind(store.task(&first, &mut Permit::unlimited()).await),
        Some(ErrorKind::TaskNotFound)
    );
    assert_eq!(store.context_memo(context).await.unwrap().unwrap(), "1");
    assert_eq!(store.jobs(JobKind::ClearContext, 9).await.unwrap(), []);

    subject.apply(&second, completion()).await.unwrap();
    assert!(store.purge(0).await.unwrap().is_some());
    subject.purge_all().await;
    assert_eq!(store.context_memo(context).await.unwrap(), None);
    let jobs = store.jobs(JobKind::ClearContext, 9).await.unwrap();
    assert_eq!(
        jobs.iter().map(|job| job.subject).collect::<Vec<_>>(),
        [context.0]
    );
}

async fn a_purge_never_takes_the_context_of_a_new_task(subject: Subject) {
    let context = ContextKey::new(&owner("ann"), "context");
    let with_folder = || ClientMessage {
        has_folder: true,
        ..running()
    };
    let mut key = subject.send("ann", with_folder()).await;
    for round in 0..200 {
        subject.apply(&key, completion()).await.unwrap();
        let purge = async {
            // Spreads the purge over the steps of the send.
            for _ in 0..round % 4 {
                subject.store.context_memo(context).await.unwrap();
            }
            subject.purge_all().await;
        };
        (key, ()) = tokio::join!(subject.send("ann", with_folder()), purge);
        assert!(
            subject.store.context_memo(context).await.unwrap().is_some(),
            "round {round}"
        );
    }
}

async fn unfinished_tasks_are_bounded(subject: Subject) {
    let send = async || {
        let key = owner("").key(TaskId::now_v7());
        subject
            .apply(&key, Command::Send(queued().into()))
            .await
            .map(|_| key)
    };
    let mut keys = Vec::new();
    for _ in 0..MAX_TASKS {
        keys.push(send().await.unwrap());
    }
    // Replicas learn the counts a moment after a write.
    while let Ok(key) = send().await {
        assert!(subject.store.lease().is_some());
        subject
            .apply(&key, Command::Cancel(crate::task::Reason::Client))
            .await
            .unwrap();
    }
    assert_eq!(kind(send().await), Some(ErrorKind::Exhausted));
    subject
        .apply(&keys[0], Command::Cancel(crate::task::Reason::Client))
        .await
        .unwrap();
    while send().await.is_err() {
        tokio::task::yield_now().await;
    }
}
