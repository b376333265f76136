//! Seeded random lives of a task on virtual time, for the property tests.

use bytes::Bytes;
use fastrand::Rng;
use prost::Message as _;

use super::*;
use crate::pb::{Artifact, Message, TaskPushNotificationConfig, TaskState};

pub const RULES: Rules = Rules {
    has_newer_memo: false,
    max_task_bytes: 3000,
    lease: Some(10 * SECOND),
    queue_entry: None,
    last_replica: None,
    server: 1,
};
const SEEDS: u64 = 2000;
const STEPS: usize = 60;

fn random_output(rng: &mut Rng) -> Output {
    let artifact = Artifact::new(
        ["a", "b", "c"][rng.usize(..3)],
        "x".repeat(rng.usize(..120)),
    );
    let endings = [
        Ending::completed(),
        Ending::failed("no"),
        Ending::rejected("no"),
        Ending::canceled(),
        Ending::reply("hi"),
        Ending::fault(Reason::Exit, "exit"),
    ];
    match rng.u8(..24) {
        0..3 => Output::Working(rng.bool().then(|| "note".into())),
        3 if rng.bool() => Output::Waiting(TaskState::InputRequired, Some("which?".into())),
        3 => Output::Waiting(TaskState::AuthRequired, Some("may I?".into())),
        4..6 => Output::Artifact(artifact),
        6..14 => Output::Chunk {
            artifact,
            last: rng.u8(..4) == 0,
        },
        14 if rng.bool() => Output::StartOver,
        14 => Output::Memo(b"1".into()),
        15..17 => Output::Lock,
        17 => Output::Unlock,
        18 if rng.bool() => Output::Fault(Reason::Protocol, "bad".into()),
        18 if rng.u8(..4) == 0 => Output::Fault(Reason::Restart, "lost".into()),
        18 => Output::Stop(Reason::Shutdown),
        19..22 => Output::End(Ending {
            memos: vec![Output::Memo(b"2".into())],
            ..Ending::input_required("which?")
        }),
        _ => Output::End(endings[rng.usize(..endings.len())].clone()),
    }
}

fn random_send(rng: &mut Rng, creates_task: bool) -> Command {
    Command::Send(Box::new(ClientMessage {
        creates_task,
        context_id: "context".into(),
        message: Message::from("go").encode_to_vec().into(),
        lease: rng.bool().then(|| rng.u64(..)),
        may_reply: rng.bool(),
        retries: rng.u32(..3),
        is_sticky: rng.bool(),
        timeout: rng.bool().then(|| rng.i64(SECOND..20 * SECOND)),
        supersedes: if creates_task && rng.u8(..8) == 0 {
            vec![TaskId::max()]
        } else {
            Vec::new()
        },
        ..ClientMessage::default()
    }))
}

fn random_command(rng: &mut Rng, head: &Head, leases: &[u64], number: u64) -> Command {
    let hook = || TaskPushNotificationConfig {
        id: "hook".into(),
        ..Default::default()
    };
    match rng.u8(..40) {
        // Few steps find a task between two attempts.
        30.. if matches!(head.phase, Phase::BackingOff { .. }) => Command::Cancel(Reason::Client),
        0..5 => random_send(rng, false),
        5..10 => Command::Start { lease: rng.u64(..) },
        10 => Command::Cancel(Reason::Client),
        11 => Command::Stop([Reason::Client, Reason::Superseded, Reason::Shutdown][rng.usize(..3)]),
        12..15 => Command::Tick {
            webhook_lease: 1,
            must_wait: rng.bool(),
        },
        15 => Command::Unblock {
            all_ended: rng.bool(),
        },
        19 => Command::Advance {
            last_replica: rng.bool().then(|| rng.u64(1..3)),
        },
        20 if rng.bool() => Command::HoldOffer,
        20 => Command::Orphan,
        16 if rng.bool() => Command::Orphan,
        16 => Command::RemoveWebhook { id: hook().id },
        17 => Command::AddWebhook(Box::new(NewWebhook {
            config: hook(),
            body: Default::default(),
        })),
        18 => Command::Delivered {
            lease: 1,
            webhook_id: hook().id,
            result: Delivery::Failed,
        },
        choice => {
            let current = head.turn().map(|turn| turn.lease).filter(|_| choice > 21);
            let lease = current
                .or_else(|| rng.choice(leases).copied())
                .unwrap_or_default();
            let outputs = (0..rng.usize(..4)).map(|_| random_output(rng)).collect();
            Command::Report(Report {
                known_memo: None,
                lease,
                number,
                outputs,
                input_timeout: Some(8 * SECOND),
            })
        }
    }
}

pub struct Step<'a> {
    pub seed: u64,
    pub before: &'a Head,
    pub command: &'a Command,
    pub after: &'a Head,
    pub appended: &'a [u8],
    pub log: &'a [Bytes],
    pub now: Micros,
    /// Whether any attempt of the present turn has been granted the lock.
    pub was_locked: bool,
}

/// Calls `check` after every step that was not refused. It returns whether the step put its property to the test.
pub fn every_step(check: impl Fn(&Step<'_>) -> bool) {
    let mut tested = 0;
    for seed in 0..SEEDS {
        let (mut rng, mut now) = (Rng::with_seed(seed), SECOND);
        let place = [
            None,
            None,
            Some(QueueEntry::First),
            Some(QueueEntry::Behind),
        ][rng.usize(..4)];
        let last_replica = place.map(|_| rng.u64(1..3));
        let (rules, mut was_locked) = (
            Rules {
                queue_entry: place,
                last_replica,
                ..RULES
            },
            false,
        );
        let first = apply(
            TaskId::nil(),
            None,
            &random_send(&mut rng, true),
            rules,
            now,
        )
        .unwrap();
        let (mut head, mut log, mut leases) = (first.head, vec![first.segment], Vec::new());
        for number in 1..STEPS as u64 {
            // The clock sometimes steps back.
            now = (now + rng.i64(-SECOND / 2..2 * SECOND)).max(0);
            leases.extend(head.turn().map(|turn| turn.lease));
            let command = random_command(&mut rng, &head, &leases, number);
            let Ok(Change {
                head: after,
                segment,
                ..
            }) = apply(TaskId::nil(), Some(&head), &command, rules, now)
            else {
                continue;
            };
            log.push(segment.clone());
            tested += usize::from(check(&Step {
                seed,
                before: &head,
                command: &command,
                after: &after,
                appended: &segment,
                log: &log,
                now,
                was_locked,
            }));
            was_locked &= !matches!(after.phase, Phase::Waiting(_));
            was_locked |= after.turn().is_some_and(|turn| turn.locked);
            head = after;
        }
    }
    assert!(tested >= 50, "only {tested} steps reached the property");
}
