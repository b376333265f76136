//! Large results and unusual text: joined chunks, links and downloads.

use a2ad::pb::stream_response::Payload;
use a2ad::pb::{self, part::Content};

use crate::budgets::{STALLED_LEN, stall_a_download};
use crate::support::common::*;
use crate::support::fleet::on_every_store;
use crate::support::probes::*;
use crate::support::shell::Shell;

on_every_setup!(
    the_text_of_chunk_lines_is_one_part,
    a_large_artifact_becomes_a_link
);

on_every_store!(
    a_range_does_not_load_its_artifact,
    every_range_is_that_range_of_the_whole
);

fn on(store: Store) -> Launch {
    let binding = Binding::Grpc;
    Launch::on(Setup { binding, store })
}

async fn the_text_of_chunk_lines_is_one_part(setup: Setup) {
    let shell = Shell::jsonl(Launch::on(setup), &[]);
    let script = r#"
        chunk a ""; chunk a lant; chunk b other; chunk a "ern fes"; chunk a tival
        say '"type":"chunk","id":"a","parts":[{"text":"x"},{"text":"y"}]'
        say '"type":"chunk","id":"a","last":true'
        say '"type":"chunk","id":"b","text":" cut \ud83c","last":true'
        say '"type":"chunk","id":"c","last":true'
        status completed"#;
    let task = shell.run(script).await;
    let parts = |id| artifact(&task, id)["parts"].clone();
    assert_eq!(
        parts("a"),
        json!([{"text": "lantern festival"}, {"text": "x"}, {"text": "y"}])
    );
    assert_eq!(parts("b"), json!([{"text": "other cut \u{fffd}"}]));
    assert_eq!(parts("c"), json!([{"text": ""}]));
}

async fn a_large_artifact_becomes_a_link(setup: Setup) {
    let shell = Shell::jsonl(Launch::on(setup), &["--inline-bytes", "2000"]);
    let script = r#"
        big=$(seq -s, 1000)
        chunk small hello; chunk a/b "$big"; chunk a/b "$big"
        say '"type":"artifact","id":"mixed","parts":[{"text":"see"},{"data":['$big']}]'
        status completed"#;
    let task = shell.run(script).await;
    assert_eq!(shell.client.get(id(&task)).await.unwrap(), task);
    let page = shell
        .client
        .call("ListTasks", json!({"includeArtifacts": true}))
        .await
        .unwrap();
    assert_eq!(page["tasks"][0], task);
    assert_eq!(text(artifact(&task, "small")), "hello");
    assert_eq!(text(artifact(&task, "mixed")), "see");

    let big = (1..=1000)
        .map(|n| n.to_string())
        .collect::<Vec<_>>()
        .join(",");
    for (link, content) in [
        (&artifact(&task, "a/b")["parts"][0], big.repeat(2)),
        (&artifact(&task, "mixed")["parts"][1], format!("[{big}]\n")),
    ] {
        let origin = format!("http://{}", shell.server.address);
        let path = link["url"].as_str().unwrap().strip_prefix(&origin).unwrap();
        assert_eq!(get(&shell.server, path, &[]).await.text, content);
    }
}

#[tokio::test]
async fn a_link_outlasts_a_proxy_that_tidies_its_path() {
    let shell = Shell::jsonl(Launch::new(), &["--inline-bytes", "2000"]);
    let ids = ["a", "./a", "b/../a", "b//a", "a/", "a/.", "./a&part=1+"];
    let mut script = String::from("big=$(seq -s, 1000)\n");
    for (index, id) in ids.iter().enumerate() {
        script += &format!("chunk '{id}' \"{index}:$big\"\n");
    }
    script += r#"say '"type":"artifact","id":"./m","parts":[{"text":"see"},{"data":['$big']}]'
        status completed"#;
    let task = shell.run(&script).await;
    let fetch_tidied = async |part: &Value| {
        let url = reqwest::Url::parse(part["url"].as_str().unwrap()).unwrap();
        let path = url.path().replace("%2F", "/").replace("//", "/");
        let (path, query) = (url.join(&path).unwrap(), url.query().unwrap_or_default());
        let target = format!("{}?{query}", path.path());
        get(&shell.server, &target, &[]).await.text
    };
    for (index, id) in ids.iter().enumerate() {
        let content = fetch_tidied(&artifact(&task, id)["parts"][0]).await;
        assert!(content.starts_with(&format!("{index}:1,2,")), "{id}");
    }
    let second_part = fetch_tidied(&artifact(&task, "./m")["parts"][1]).await;
    assert!(second_part.starts_with("[1,2,"), "{second_part}");
}

#[tokio::test]
async fn a_download_is_an_attachment_and_takes_ranges() {
    let shell = Shell::jsonl(Launch::new(), &[]);
    let script = r#"
        say '"type":"artifact","id":"p","parts":[{"text":"<b>01","filename":"../é\"\r\n.html","mediaType":"text/html"},{"text":"23</b>"}]'
        status completed"#;
    let task = shell.run(script).await;
    let path = format!("/tasks/{}/artifacts/p", id(&task));
    let page = get(&shell.server, &path, &[]).await;
    assert_eq!((page.status, &*page.text), (200, "<b>0123</b>"));
    assert_eq!(page.headers["content-type"], "text/html; charset=utf-8");
    assert_eq!(page.headers["x-content-type-options"], "nosniff");
    assert_eq!(
        page.headers["content-disposition"],
        "attachment; filename=\"____.html\"; filename*=UTF-8''%C3%A9%22__.html"
    );
    for (range, status, content, content_range) in [
        ("bytes=3-6", 206, "0123", Some("bytes 3-6/11")),
        ("bytes=-4", 206, "</b>", Some("bytes 7-10/11")),
        ("bytes=9-99", 206, "b>", Some("bytes 9-10/11")),
        ("bytes=11-", 416, "", Some("bytes */11")),
        ("lines=1-2", 200, "<b>0123</b>", None),
    ] {
        let page = get(&shell.server, &path, &[("range", range)]).await;
        let given = page
            .headers
            .get("content-range")
            .map(|value| value.to_str().unwrap());
        assert_eq!(
            (page.status, &*page.text, given),
            (status, content, content_range)
        );
    }
    let head = fetch(&shell.server, &format!("HEAD {path}"), &[], "").await;
    assert_eq!(head.headers["content-length"], "11");
    assert_eq!(
        get(&shell.server, &format!("{path}q"), &[]).await.status,
        404
    );
}

/// tonic's client, like most, refuses a message over 4 MiB.
#[tokio::test]
async fn a_default_grpc_client_gets_50_mb_by_stream_and_by_url() {
    const LEN: usize = 50_000_000;
    let content: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(LEN / 251 + 1)[..LEN].to_vec();
    let (alice, bob) = ("Bearer alices-long-secret", "Bearer bobs-very-long-secret");
    let launch = Launch::new().file(
        "tokens",
        "alice:alices-long-secret\nbob:bobs-very-long-secret\n",
    );
    let shell = Shell::text(
        launch.file("result", &content),
        &["--tokens", "tokens", "--inline-bytes", "1MiB"],
    );

    let mut grpc = tonic::client::Grpc::new(channel(&shell.server));
    let path = |method| format!("/lf.a2a.v1.A2AService/{method}").parse().unwrap();
    let mut request = tonic::Request::new(sending(r#"cp result "$A2A_OUTPUT_DIR/result.bin""#));
    request
        .metadata_mut()
        .insert("authorization", alice.parse().unwrap());
    grpc.ready().await.unwrap();
    let stream = grpc.server_streaming(
        request,
        path("SendStreamingMessage"),
        tonic_prost::ProstCodec::default(),
    );
    let mut events = stream.await.unwrap().into_inner();
    let (mut task_id, mut streamed) = (String::new(), Vec::new());
    while let Some(pb::StreamResponse { payload }) = events.message().await.unwrap() {
        if let Some(Payload::ArtifactUpdate(update)) = payload {
            task_id = update.task_id;
            for part in update.artifact.unwrap().parts {
                if let Some(Content::Raw(bytes)) = part.content {
                    streamed.extend_from_slice(&bytes);
                }
            }
        }
    }
    assert!(streamed == content, "{} bytes", streamed.len());

    let mut request = tonic::Request::new(pb::GetTaskRequest {
        id: task_id,
        ..Default::default()
    });
    request
        .metadata_mut()
        .insert("authorization", alice.parse().unwrap());
    grpc.ready().await.unwrap();
    let task = grpc.unary(request, path("GetTask"), tonic_prost::ProstCodec::default());
    let task: pb::Task = task.await.unwrap().into_inner();
    let [
        pb::Part {
            content: Some(Content::Url(url)),
            ..
        },
    ] = &task.artifacts[0].parts[..]
    else {
        panic!("no link");
    };
    let http = Client::http().build().unwrap();
    let download = |token| http.get(url).header("authorization", token).send();
    assert!(download(alice).await.unwrap().bytes().await.unwrap() == content);
    assert_eq!(download(bob).await.unwrap().status(), 404);
    assert_eq!(download("").await.unwrap().status(), 401);
}

#[tokio::test]
async fn any_text_survives_a_request_and_any_way_of_cutting_a_stream_into_lines() {
    let server = Server::start(&[]);
    let body = r#"{"message":{"messageId":"1","role":1,"parts":[{"text":"a\u2028b\u2029c\u0085d✅\ud83c"}]}}"#;
    let page = fetch(&server, "POST /message:stream", &[JSON], body).await;
    assert!(!page.text.contains(['\u{2028}', '\u{2029}']) && !page.text.as_bytes().contains(&0x85));
    let events = page
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    let mut events = events.map(|event| serde_json::from_str::<Value>(event).unwrap());
    let update = events
        .find(|event| event.get("artifactUpdate").is_some())
        .unwrap();
    assert_eq!(
        text(&update["artifactUpdate"]["artifact"]),
        "a\u{2028}b\u{2029}c\u{85}d✅\u{fffd}"
    );
}

/// With no room for its task in the budget, the range can be served only if the task is not loaded.
async fn a_range_does_not_load_its_artifact(store: Store) {
    let options = ["--max-sending-bytes", "16MB", "--write-timeout", "10m"];
    let shell = Shell::text(on(store), &options);
    let (_stalled, path) = stall_a_download(&shell).await;
    let page = get(&shell.server, &path, &[("range", "bytes=7000001-7000003")]).await;
    assert_eq!((page.status, &*page.text), (206, "\ny\n"));
    let head = fetch(&shell.server, &format!("HEAD {path}"), &[], "").await;
    assert_eq!(head.headers["content-length"], STALLED_LEN.to_string());
}

/// The drafts have the log compacted, so `whole` lies in a compacted prefix, `late` in one large segment, and `mixed`
/// in chunks of all sizes on both sides of the prefix's end.
async fn every_range_is_that_range_of_the_whole(store: Store) {
    let shell = Shell::jsonl(on(store), &[]);
    let script = r#"
        numbers() { seq -s, "$1" "$2"; }
        put() { say "\"type\":\"artifact\",\"id\":\"$1\",$2"; }
        chunk mixed "$(numbers 1 30000)"; chunk other x; chunk mixed ""; chunk mixed tiny
        for first in 1 2 3 4; do put whole "\"text\":\"$(numbers $first 400000)\""; done
        chunk mixed "$(numbers 5 9000)"; chunk other "$(numbers 1 2000)"; chunk mixed "$(numbers 7 900)"
        put late '"parts":[{"text":"first","filename":"a.txt"},{"url":"u"},{"text":"'$(numbers 9 400000)'"}]'
        put data '"data":['$(numbers 1 3000)']'
        chunk end x; await go; status completed"#;
    let id = shell.submit(script).await;
    let path = |artifact| format!("/tasks/{id}/artifacts/{artifact}");
    eventually("all is written", async || {
        let head = fetch(&shell.server, &format!("HEAD {}", path("end")), &[], "").await;
        (head.status == 200).then_some(())
    })
    .await;
    let mut wholes = Vec::new();
    for artifact in ["mixed", "whole", "late", "late?part=2", "data"] {
        wholes.push((
            path(artifact),
            get(&shell.server, &path(artifact), &[]).await,
        ));
    }
    let numbers: Vec<_> = (4..=400_000).map(|n| n.to_string()).collect();
    assert!(wholes[1].1.text == numbers.join(","));

    let compare = async || {
        for (path, whole) in &wholes {
            let len = whole.text.len();
            for (start, end) in [
                (0, 1),
                (3, len - 2),
                (len / 2, len / 2 + 9),
                (len - 9000, len),
            ] {
                let range = format!("bytes={start}-{}", end - 1);
                let page = get(&shell.server, path, &[("range", &range)]).await;
                assert!(page.text == whole.text[start..end], "{path} {range}");
                let content_range = format!("bytes {start}-{}/{len}", end - 1);
                assert_eq!(page.headers["content-range"], content_range);
                for name in ["content-type", "content-disposition"] {
                    assert_eq!(page.headers[name], whole.headers[name]);
                }
            }
        }
    };
    compare().await;
    shell.release("go");
    eventually("the task ends", async || {
        let page = get(&shell.server, "/tasks?status=TASK_STATE_COMPLETED", &[]).await;
        (page.json()["totalSize"] == 1).then_some(())
    })
    .await;
    compare().await;
}

#[tokio::test]
async fn a_large_body_arrives_over_http1() {
    let server = Server::start(&[]);
    let body = " ".repeat(12_000_000) + &say("echo hello").to_string();
    let page = fetch(&server, "POST /message:send", &[JSON], &body).await;
    assert_eq!(state(&page.json()), "COMPLETED", "{}", page.text);
}
