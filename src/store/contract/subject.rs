//! A new store of each kind, and the commands that the contract gives it.

use super::*;

pub const LIMITS: Limits = Limits {
    max_tasks: MAX_TASKS,
    max_tasks_per_caller: MAX_TASKS,
    max_task_bytes: 1 << 20,
    max_unfinished_bytes: 1 << 24,
    retain_bytes: 1 << 24,
    lease: 3600 * SECOND,
};

pub fn memory(_: &std::path::Path) -> Location {
    Location::Memory
}

#[cfg(feature = "sqlite")]
pub fn sqlite(folder: &std::path::Path) -> Location {
    Location::Sqlite(folder.join("tasks.db"))
}

/// A new schema in a throwaway database.
#[cfg(feature = "postgres")]
pub fn postgres(_: &std::path::Path) -> Location {
    let url =
        std::env::var("TEST_POSTGRES_URL").expect("TEST_POSTGRES_URL names a throwaway database");
    let schema = format!("contract_{}", random_id());
    let mut psql = std::process::Command::new("psql");
    psql.args([&url, "-qXc", &format!("CREATE SCHEMA {schema}")]);
    assert!(psql.status().expect("psql is installed").success());
    Location::Postgres(format!("{url}?options=-csearch_path%3D{schema}"))
}

pub struct Subject {
    pub store: Arc<dyn Store>,
    pub signals: Arc<Signals>,
}

pub fn owner(caller: &str) -> Owner {
    Owner {
        agent: "agent".into(),
        caller: caller.into(),
    }
}

pub fn queued() -> ClientMessage {
    ClientMessage {
        creates_task: true,
        context_id: "context".into(),
        message: Message::from("hello").encode_to_vec().into(),
        ..ClientMessage::default()
    }
}

pub fn running() -> ClientMessage {
    ClientMessage {
        lease: Some(LEASE),
        ..queued()
    }
}

pub fn report(number: u64, outputs: Vec<Output>) -> Command {
    Command::Report(Report {
        lease: LEASE,
        number,
        outputs,
        input_timeout: None,
        known_memo: None,
    })
}

pub fn completion() -> Command {
    report(1, vec![Output::End(Ending::completed())])
}

pub fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind)
}

impl Subject {
    pub async fn open(location: Location) -> Self {
        let signals = Arc::new(Signals::new());
        let store = open(&location, LIMITS, signals.clone())
            .await
            .unwrap()
            .shared();
        Self { store, signals }
    }

    pub async fn apply(&self, key: &TaskKey, command: Command) -> Result<Committed> {
        self.store.write(&Write::new(key.clone(), command)).await
    }

    pub async fn send(&self, caller: &str, message: ClientMessage) -> TaskKey {
        let key = owner(caller).key(TaskId::now_v7());
        self.apply(&key, Command::Send(message.into()))
            .await
            .unwrap();
        key
    }

    pub async fn list(&self, caller: &str, request: ListTasksRequest) -> ListTasksResponse {
        let page = self
            .store
            .list(
                &owner(caller),
                &Query::new(request).unwrap(),
                &mut Permit::unlimited(),
            )
            .await;
        ListTasksResponse::decode(page.unwrap()).unwrap()
    }

    pub async fn purge_all(&self) {
        while self.store.purge(Micros::MAX).await.unwrap().is_some() {}
    }
}
