//! What must hold after every step of the seeded lives in `lives.rs`.

use bytes::Bytes;
use prost::Message as _;

use super::lives::{RULES, Step, every_step};
use super::log::{EventKind, UpdateEncoder, events};
use super::*;
use crate::pb::stream_response::Payload;
use crate::pb::{Artifact, StreamResponse, Task, TaskState};

fn task(log: &[Bytes]) -> Task {
    Task::decode(snapshot::fold(TaskId::nil(), "context", log, true)).unwrap()
}

#[test]
fn nothing_changes_a_terminal_task() {
    every_step(
        |&Step {
             seed,
             before,
             after,
             appended,
             ..
         }| {
            if before.is_finished() {
                assert!(appended.is_empty(), "seed {seed}");
                assert_eq!(
                    Head {
                        webhooks: before.webhooks.clone(),
                        ..after.clone()
                    },
                    *before,
                    "seed {seed}"
                );
            }
            before.is_finished()
        },
    );
}

#[test]
fn a_task_ends_with_exactly_one_ending_as_its_last_event() {
    every_step(
        |&Step {
             seed,
             before,
             after,
             appended,
             ..
         }| {
            let is_ending: Vec<_> = events(appended)
                .map(|event| matches!(event.kind, EventKind::Final | EventKind::Reply))
                .collect();
            let ends = after.is_finished() && !before.is_finished();
            assert_eq!(
                is_ending.iter().filter(|is| **is).count(),
                usize::from(ends),
                "seed {seed}"
            );
            assert_eq!(is_ending.last() == Some(&true), ends, "seed {seed}");
            ends
        },
    );
}

#[test]
fn a_decision_to_stop_holds_whatever_comes_next() {
    every_step(
        |&Step {
             seed,
             before,
             after,
             log,
             ..
         }| {
            let Some(stop) = before.final_stop() else {
                return false;
            };
            match after.turn() {
                Some(turn) => {
                    assert_eq!(
                        turn.stop.as_ref().map(|stop| stop.reason),
                        Some(stop.reason),
                        "seed {seed}"
                    )
                }
                None => {
                    let metadata = task(log).status.unwrap().message.unwrap().metadata.unwrap();
                    assert_eq!(after.state(), stop.reason.state(), "seed {seed}");
                    assert_eq!(
                        metadata.fields["a2ad.reason"],
                        stop.reason.name().into(),
                        "seed {seed}"
                    );
                }
            }
            after.is_finished()
        },
    );
}

#[test]
fn no_cancel_interrupts_a_locked_step() {
    every_step(
        |&Step {
             seed,
             before,
             command,
             after,
             ..
         }| {
            let is_locked = before
                .turn()
                .is_some_and(|turn| turn.locked && turn.stop.is_none());
            let is_from_outside = matches!(
                command,
                Command::Cancel(_) | Command::Stop(_) | Command::Tick { .. }
            );
            if is_locked && is_from_outside {
                assert_ne!(after.state(), TaskState::Canceled, "seed {seed}");
                assert!(
                    after.turn().is_none_or(|turn| turn.stop.is_none()),
                    "seed {seed}"
                );
            }
            is_locked && is_from_outside
        },
    );
}

#[test]
fn a_stale_or_repeated_report_stores_nothing() {
    every_step(
        |&Step {
             seed,
             before,
             command,
             after,
             appended,
             now,
             ..
         }| {
            let Command::Report(report) = command else {
                return false;
            };
            if before.turn_of(report.lease).is_none() {
                assert_eq!(after, before, "seed {seed}");
            }
            let again = apply(TaskId::nil(), Some(after), command, RULES, now).unwrap();
            assert!(
                again.segment.is_empty() && *again.head == *after,
                "seed {seed}"
            );
            !appended.is_empty()
        },
    );
}

#[test]
fn an_unfinished_task_is_always_on_its_way_somewhere() {
    every_step(
        |&Step {
             seed,
             log,
             command,
             after,
             now,
             ..
         }| {
            // The type allows one phase only, and the log's last status must say the same.
            let statuses = log
                .iter()
                .flat_map(|segment| events(segment))
                .map(|event| event.kind);
            let last = statuses
                .filter(|kind| kind.is_status() || *kind == EventKind::Reply)
                .last();
            assert_eq!(
                last,
                Some(after.phase.event_kind()),
                "seed {seed}: {after:?}"
            );
            // Or the timers would spin.
            let is_tick = matches!(command, Command::Tick { .. });
            assert!(
                !is_tick || after.due_at().is_none_or(|due| due > now),
                "seed {seed}"
            );
            is_tick
        },
    );
}

#[test]
fn a_passed_deadline_ends_the_task() {
    every_step(
        |&Step {
             seed,
             before,
             command,
             after,
             now,
             ..
         }| {
            // Such a turn cannot end without ending its task.
            let is_doomed = |head: &Head| {
                let is_decided = |turn: &RunningTurn| {
                    head.final_stop().is_some()
                        || turn
                            .deferred_stop
                            .is_some_and(|reason| reason != Reason::Shutdown)
                };
                head.is_finished() || head.turn().is_some_and(is_decided)
            };
            let is_late = matches!(command, Command::Tick { .. })
                && before.deadline.is_some_and(|at| at <= now);
            assert!(
                is_doomed(after) || !(is_late || is_doomed(before)),
                "seed {seed}: {after:?}"
            );
            assert!(
                after.deadline.is_some() || before.deadline.is_none() || is_doomed(after),
                "seed {seed}"
            );
            is_late
        },
    );
}

#[test]
fn a_shutdown_does_not_hide_a_later_reason_to_stop_a_locked_turn() {
    let report = |number, output| {
        Command::Report(Report {
            known_memo: None,
            lease: 1,
            number,
            outputs: vec![output],
            input_timeout: None,
        })
    };
    for reason in [
        Reason::Deadline,
        Reason::Client,
        Reason::Superseded,
        Reason::Abandoned,
    ] {
        let mut head = None;
        for command in [
            Command::Send(Box::new(ClientMessage {
                creates_task: true,
                lease: Some(1),
                ..Default::default()
            })),
            report(1, Output::Lock),
            report(2, Output::Stop(Reason::Shutdown)),
            Command::Stop(reason),
            report(3, Output::End(Ending::input_required("which?"))),
        ] {
            head = Some(
                apply(TaskId::nil(), head.as_deref(), &command, RULES, SECOND)
                    .unwrap()
                    .head,
            );
        }
        assert_eq!(head.unwrap().state(), TaskState::Canceled, "{reason:?}");
    }
}

#[test]
fn a_snapshot_plus_its_updates_is_the_next_snapshot() {
    every_step(
        |&Step {
             seed,
             after,
             appended,
             log,
             ..
         }| {
            if appended.is_empty() || after.listed_state().is_none() {
                return false;
            }
            let (mut followed, stored) = (task(&log[..log.len() - 1]), task(log));
            let encoder = UpdateEncoder::new(TaskId::nil(), "context");
            for update in events(appended)
                .filter(|event| super::UpdateKind::of(event.kind).is_some())
                .map(|event| encoder.encode(event))
            {
                match StreamResponse::decode(update).unwrap().payload.unwrap() {
                    Payload::StatusUpdate(update) => {
                        let time = |status: &Option<crate::pb::TaskStatus>| {
                            status.as_ref()?.timestamp.map(|at| (at.seconds, at.nanos))
                        };
                        assert!(time(&update.status) > time(&followed.status), "seed {seed}");
                        followed.status = update.status;
                    }
                    Payload::ArtifactUpdate(update) => {
                        let new = update.artifact.unwrap();
                        match (
                            followed
                                .artifacts
                                .iter_mut()
                                .find(|old| old.artifact_id == new.artifact_id),
                            update.append,
                        ) {
                            (Some(old), true) => old.parts.extend(new.parts),
                            (Some(old), false) => *old = new,
                            (None, false) => followed.artifacts.push(new),
                            (None, true) => panic!("seed {seed}: an append to nothing"),
                        }
                    }
                    other => panic!("seed {seed}: {other:?} is no update"),
                }
            }
            let parts = |task: &Task| {
                task.artifacts
                    .iter()
                    .map(|one| (one.artifact_id.clone(), one.parts.clone()))
                    .collect::<Vec<_>>()
            };
            assert_eq!(
                (&followed.status, parts(&followed)),
                (&stored.status, parts(&stored)),
                "seed {seed}"
            );
            assert_eq!(
                stored.status.unwrap().state,
                after.state() as i32,
                "seed {seed}"
            );
            true
        },
    );
}

#[test]
fn the_final_status_lists_exactly_the_artifacts_that_are_marked_partial() {
    every_step(
        |&Step {
             seed,
             before,
             after,
             log,
             ..
         }| {
            if before.is_finished() || !after.is_finished() {
                return false;
            }
            let task = task(log);
            let is_marked = |one: &&Artifact| {
                one.metadata
                    .as_ref()
                    .is_some_and(|all| all.fields["a2ad.partial"] == true.into())
            };
            let marked: Vec<crate::pb::Value> = task
                .artifacts
                .iter()
                .filter(is_marked)
                .map(|one| one.artifact_id.clone().into())
                .collect();
            let listed = task
                .status
                .and_then(|status| status.message?.metadata?.fields.remove("a2ad.partial"));
            assert_eq!(
                listed,
                (!marked.is_empty()).then(|| marked.clone().into()),
                "seed {seed}"
            );
            assert!(
                marked.is_empty() || after.state() != TaskState::Completed,
                "seed {seed}"
            );
            !marked.is_empty()
        },
    );
}

#[test]
fn a_view_cuts_from_the_encoded_task_what_it_would_from_the_decoded_one() {
    every_step(
        |&Step {
             seed,
             appended,
             log,
             ..
         }| {
            if appended.is_empty() {
                return false;
            }
            let view = snapshot::View {
                history: [None, Some(0), Some(1), Some(3)][seed as usize % 4],
                artifacts: seed % 8 < 4,
            };
            let whole = task(log);
            let mut expected = whole.clone();
            expected.history.drain(
                ..view
                    .history
                    .map_or(0, |keep| whole.history.len().saturating_sub(keep)),
            );
            expected.artifacts.retain(|_| view.artifacts);
            let trimmed = view.trim(snapshot::fold(TaskId::nil(), "context", log, true));
            assert_eq!(Task::decode(trimmed).unwrap(), expected, "seed {seed}");
            expected.history.len() < whole.history.len()
                && expected.artifacts.len() < whole.artifacts.len()
        },
    );
}
