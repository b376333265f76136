//! Agents that call agents: `--may-call`.

#[cfg(feature = "sqlite")]
mod crashes;
mod drains;
mod people;
mod reloads;
mod tokens;
mod trees;

use std::fs;

use tempfile::TempDir;

use crate::support::common::*;

/// Each runs its message as a script. `send AGENT SCRIPT [OPTIONS]` is `a2ad send`.
const AGENTS: &str = r#"
[agents.top]
command = ["sh", "agent.sh"]
may-call = ["mid", "demo"]

[agents.mid]
command = ["sh", "agent.sh"]
may-call = ["leaf", "demo", "guarded"]

[agents.leaf]
command = ["sh", "agent.sh"]

[agents.guarded]
command = ["sh", "agent.sh"]
allow-agents = ["mid"]

[agents.demo]
"#;

/// A `jsonl` agent that keeps its slot while it waits for the answer to its question.
const ASKS: &str = r#"read -r _
echo '{"type":"status","state":"input_required","text":"?","wait":true}'; read -r _
echo '{"type":"artifact","id":"output","text":"answered"}'"#;

const AGENT: &str = r#"
send() { to=$1 words=$2; shift 2; "$CLIENT" send -q --agent "$to" "$@" -- "$words" </dev/null; }
await() { until [ -e "$SITE/$1" ]; do [ -d "$SITE" ] || exit; sleep 0.02; done; }
answer() { until send "$1" yes --task "$2" 2>/dev/null; do [ -d "$SITE" ] || exit; sleep 0.05; done; }
eval "$(cat)"
"#;

struct Family {
    site: TempDir,
    database: Database,
}

impl Family {
    fn new(store: Store) -> Self {
        Self {
            site: TempDir::new().unwrap(),
            database: Database::new(store),
        }
    }

    fn launch(&self, agents: &str) -> Launch {
        let launch = Launch::new()
            .file("a2ad.toml", agents)
            .file("asks.sh", ASKS)
            .file("agent.sh", AGENT);
        let launch = launch
            .env("A2AD_CONFIG", "a2ad.toml")
            .env("A2AD_STORE", &self.database.url);
        launch
            .env("SITE", self.site.path().to_str().unwrap())
            .env("CLIENT", env!("CARGO_BIN_EXE_a2ad"))
    }

    fn serve(&self, options: &[&str]) -> Server {
        self.launch(AGENTS).start(options)
    }

    fn release(&self, name: &str) {
        fs::write(self.site.path().join(name), "").unwrap();
    }

    /// The line that a script has written to `$SITE/NAME`.
    async fn written(&self, name: &str) -> String {
        let read = async || {
            let text = fs::read_to_string(self.site.path().join(name)).ok()?;
            Some(text.strip_suffix('\n')?.to_owned())
        };
        eventually(name, read).await
    }
}

fn to(agent: &str, mut request: Value) -> Value {
    request["tenant"] = agent.into();
    request
}

async fn get(client: &Client, agent: &str, id: &str) -> Result<Value, Failure> {
    client
        .call("GetTask", json!({"tenant": agent, "id": id}))
        .await
}

async fn reaches(client: &Client, agent: &str, id: &str, wanted: &str) -> Value {
    let look = async || {
        get(client, agent, id)
            .await
            .ok()
            .filter(|task| state(task) == wanted)
    };
    eventually(wanted, look).await
}

/// The task `id` at `agent`, and then its descendants.
async fn tree(client: &Client, agent: &str, id: &str) -> Vec<Value> {
    let mut tasks = vec![get(client, agent, id).await.unwrap()];
    let mut index = 0;
    while let Some(task) = tasks.get(index).cloned() {
        for child in task["metadata"]["a2ad.children"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let [agent, id] = ["agent", "id"].map(|key| child[key].as_str().unwrap());
            tasks.extend(get(client, agent, id).await);
        }
        index += 1;
    }
    tasks
}

fn output(task: &Value) -> String {
    text(artifact(task, "output"))
}
