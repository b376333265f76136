use a2ad::pb::Artifact;
use a2ad::{Agent, Ending, Server, Turn};

struct Shout;

impl Agent for Shout {
    async fn run(&self, turn: Turn) -> Ending {
        let text = turn.message().text();
        if text.is_empty() {
            return Ending::input_required("What should I shout?");
        }
        turn.artifact(Artifact::new("shout", text.to_uppercase()))
            .await;
        Ending::completed()
    }
}

#[tokio::main]
async fn main() -> Result<(), a2ad::StartError> {
    let server = Server::builder()
        .option("listen", "127.0.0.1:50051")
        .agent("shout", Shout)
        .bind()
        .await?;
    println!("listening on {}", server.local_addr());
    server
        .run(async { tokio::signal::ctrl_c().await.unwrap_or_default() })
        .await;
    Ok(())
}
