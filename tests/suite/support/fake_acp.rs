//! An ACP agent that the test itself plays. The server's command only relays stdin and stdout to named pipes.

use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::time::timeout;

use crate::support::common::*;

/// Each process also starts a tool outside its process group, as real agents do.
const RELAY: &str = r#"
mkfifo in.$$ out.$$
if command -v setsid >/dev/null; then setsid sleep 600 >/dev/null 2>&1 & else sleep 600 >/dev/null 2>&1 & fi
echo $$ $! >>started
cat out.$$ &
exec cat >in.$$
"#;

pub const SESSION: &str = "session-1";

/// A server in `acp` mode.
pub struct Host {
    pub server: Server,
    pub client: Client,
    /// How many of its processes the test has taken over.
    accepted: usize,
}

/// One process of the agent.
pub struct Fake {
    /// Its own id, and its tool's.
    pub pids: String,
    from_server: Lines<BufReader<File>>,
    to_server: File,
}

/// A task whose prompt the agent has got.
pub struct Prompted {
    pub task: String,
    pub request: Value,
}

impl Host {
    pub fn start(options: &[&str]) -> Self {
        Self::on(Launch::new(), options)
    }

    pub fn on(launch: Launch, options: &[&str]) -> Self {
        let args = [&["--mode", "acp"], options, &["--", "sh", "relay.sh"]].concat();
        let server = launch.file("relay.sh", RELAY).start(&args);
        Self {
            client: server.client(),
            server,
            accepted: 0,
        }
    }

    pub async fn submit(&self, context: &str, text: &str) -> String {
        self.client.submit(say_in(context, text)).await.unwrap()
    }

    /// Answers a question, without waiting for the turn.
    pub async fn answer(&self, task: &str, text: &str) {
        self.client.submit(say_to(task, text)).await.unwrap();
    }

    pub fn started(&self) -> Vec<String> {
        let text = std::fs::read_to_string(self.server.path("started")).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    /// Takes over the next process that the server starts.
    pub async fn accept(&mut self) -> Fake {
        let pids = eventually("a process starts", async || {
            self.started().get(self.accepted).cloned()
        })
        .await;
        self.accepted += 1;
        let pid = pids.split(' ').next().unwrap();
        let pipe = |name: &str| self.server.path(&format!("{name}.{pid}"));
        let to_server = File::options().write(true).open(pipe("out")).await.unwrap();
        let from_server = BufReader::new(File::open(pipe("in")).await.unwrap()).lines();
        Fake {
            pids,
            from_server,
            to_server,
        }
    }

    /// The next process, initialized with these capabilities.
    pub async fn initialized(&mut self, capabilities: Value) -> Fake {
        let mut agent = self.accept().await;
        let result = json!({"protocolVersion": 1, "agentCapabilities": capabilities});
        agent.serve("initialize", result).await;
        agent
    }

    /// Sends a context's first task, and plays the agent up to its prompt.
    pub async fn begin(&mut self, context: &str) -> (Fake, Prompted) {
        let task = self.submit(context, "hello").await;
        let mut agent = self.initialized(json!({})).await;
        agent
            .serve("session/new", json!({"sessionId": SESSION}))
            .await;
        let prompted = agent.prompted(task).await;
        (agent, prompted)
    }

    /// Ends the prompt, and gives the task once it is in `state`.
    pub async fn end(
        &self,
        agent: &mut Fake,
        prompted: &Prompted,
        why: &str,
        state: &str,
    ) -> Value {
        agent
            .reply(&prompted.request, json!({"stopReason": why}))
            .await;
        self.client.wait_for(&prompted.task, state).await
    }

    pub async fn complete(&self, agent: &mut Fake, prompted: &Prompted) -> Value {
        self.end(agent, prompted, "end_turn", "COMPLETED").await
    }
}

impl Fake {
    pub async fn read(&mut self) -> Value {
        let line = timeout(PATIENCE, self.from_server.next_line())
            .await
            .expect("the server says nothing");
        let line = line.unwrap().expect("stdin was closed");
        // Some readers end a line at these too.
        assert!(
            !line.contains(['\u{85}', '\u{2028}', '\u{2029}']),
            "{line:?}"
        );
        let message: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(message["jsonrpc"], "2.0");
        message
    }

    pub async fn expect(&mut self, method: &str) -> Value {
        let request = self.read().await;
        assert_eq!(request["method"], method, "{request}");
        request
    }

    /// Answers the next request, and gives its parameters.
    pub async fn serve(&mut self, method: &str, result: Value) -> Value {
        let request = self.expect(method).await;
        self.reply(&request, result).await;
        request["params"].clone()
    }

    pub async fn prompted(&mut self, task: String) -> Prompted {
        Prompted {
            task,
            request: self.expect("session/prompt").await,
        }
    }

    pub async fn write_line(&mut self, line: &str) {
        self.to_server
            .write_all(format!("{line}\n").as_bytes())
            .await
            .unwrap();
        self.to_server.flush().await.unwrap();
    }

    pub async fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write_line(&message.to_string()).await;
    }

    pub async fn reply(&mut self, request: &Value, result: Value) {
        self.write(json!({"id": request["id"], "result": result}))
            .await;
    }

    pub async fn refuse(&mut self, request: &Value, code: i32, message: &str) {
        self.write(json!({"id": request["id"], "error": {"code": code, "message": message}}))
            .await;
    }

    pub async fn update(&mut self, update: Value) {
        let params = json!({"sessionId": SESSION, "update": update});
        self.write(json!({"method": "session/update", "params": params}))
            .await;
    }

    pub async fn chunk(&mut self, text: &str) {
        self.update(json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})).await;
    }

    /// Offers an option of each of these kinds. Its id is `id-KIND`.
    pub async fn ask(&mut self, id: &Value, tool_call: Value, kinds: &[&str]) {
        let option = |kind| json!({"optionId": format!("id-{kind}"), "name": kind, "kind": kind});
        let options: Value = kinds.iter().map(option).collect();
        let params = json!({"sessionId": SESSION, "toolCall": tool_call, "options": options});
        self.write(json!({"id": id, "method": "session/request_permission", "params": params}))
            .await;
    }

    /// The option that the server chose for this request, or `cancelled`.
    pub async fn decision(&mut self, id: &Value) -> String {
        let response = self.read().await;
        assert_eq!(&response["id"], id, "{response}");
        let outcome = &response["result"]["outcome"];
        let field = if outcome["outcome"] == "selected" {
            "optionId"
        } else {
            "outcome"
        };
        outcome[field].as_str().unwrap().to_owned()
    }

    /// Returns once the server has read all that came before, which it shows by refusing an unknown request.
    pub async fn sync(&mut self) {
        self.write(json!({"id": "sync", "method": "fs/read_text_file", "params": {}}))
            .await;
        let response = self.read().await;
        assert_eq!(
            (&response["id"], &response["error"]["code"]),
            (&json!("sync"), &json!(-32601))
        );
    }
}

pub fn say_in(context: &str, text: &str) -> Value {
    let mut request = say(text);
    request["message"]["contextId"] = context.into();
    request
}
