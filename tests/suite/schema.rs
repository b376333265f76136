//! Opening a database: new, old, newer, restored, someone else's, or over TLS.
#![cfg(feature = "sqlite")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::common::*;
use crate::support::durable::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

on_both_stores!(
    a_newer_database_is_refused_untouched,
    a_foreign_database_is_refused_untouched,
    version_1_opens_whole,
    the_manuals_backup_is_private_and_restores
);

async fn a_newer_database_is_refused_untouched(store: Store) {
    let site = Site::new(store);
    let server = site.serve(&[]);
    running(&server.client(), say("hold")).await;
    kill(server).await;
    site.execute(match store {
        Store::Sqlite => "PRAGMA user_version = 99",
        _ => "UPDATE a2ad_schema SET version = 99",
    });
    assert_refused_untouched(&site, "has version 99").await;
}

async fn a_foreign_database_is_refused_untouched(store: Store) {
    let site = Site::new(store);
    site.execute("CREATE TABLE tasks (title TEXT); INSERT INTO tasks VALUES ('buy milk')");
    assert_refused_untouched(&site, "another program's").await;
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_untouched() {
    let site = Site::new(Store::Sqlite);
    fs::write(site.sqlite_file().unwrap(), "Dear diary, ".repeat(100)).unwrap();
    assert_refused_untouched(&site, "not a database").await;
}

async fn assert_refused_untouched(site: &Site, why: &str) {
    let content = || {
        site.sqlite_file()
            .map_or_else(|| dump(site).into(), |file| fs::read(file).unwrap())
    };
    let before = content();
    let refusal = site.refusal().await;
    assert!(refusal.contains(why), "{refusal}");
    assert!(content() == before, "the database has changed");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn replicas_that_start_together_make_one_schema() {
    let site = Site::new(Store::Postgres);
    let servers = std::thread::scope(|scope| {
        [(); 6]
            .map(|()| scope.spawn(|| site.demo(&[])))
            .map(|start| start.join().unwrap())
    });
    for server in &servers {
        assert_eq!(state(&server.client().run("hello").await), "COMPLETED");
    }
    assert_eq!(total(&servers[0].client()).await, 6);
    assert_eq!(site.psql("SELECT version FROM a2ad_schema"), "4\n");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see .ci/run"]
async fn postgres_checks_tls_and_encoding() {
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (ours, key, files) = (
        authority("ours"),
        KeyPair::generate().unwrap(),
        Site::new(Store::Memory),
    );
    let certificate = CertificateParams::new(["127.0.0.1".into()])
        .unwrap()
        .signed_by(&key, &ours)
        .unwrap();
    let [right, wrong] =
        [("right", ours.pem()), ("wrong", authority("theirs").pem())].map(|(name, pem)| {
            fs::write(files.path(name), pem).unwrap();
            format!(
                "sslmode=verify-full&sslrootcert={}",
                files.path(name).display()
            )
        });
    let cluster = Cluster::new(&[
        ("postgresql.conf", "ssl = on\n"),
        ("server.crt", &certificate.pem()),
        ("server.key", &key.serialize_pem()),
    ]);
    let site = |options: &str| Site::at(format!("{}?{options}", cluster.url()));

    for (index, options) in ["", "sslmode=require", &right].into_iter().enumerate() {
        let site = site(&format!("application_name=try{index}&{options}"));
        let server = site.demo(&[]);
        assert_eq!(state(&server.client().run("hello").await), "COMPLETED");
        let sql = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)";
        let encrypted =
            Site::at(cluster.url()).psql(&format!("{sql} WHERE application_name = 'try{index}'"));
        assert_eq!(encrypted, "t\n", "{options}");
    }

    let no_tls = std::env::var("TEST_POSTGRES_URL").unwrap();
    Site::at(cluster.url())
        .execute("CREATE DATABASE old ENCODING LATIN1 LOCALE 'C' TEMPLATE template0");
    for (url, why) in [
        (site(&wrong).url, "UnknownIssuer"),
        (site("sslmode=verify-full").url, "UnknownIssuer"),
        (
            site(&right).url.replace("127.0.0.1", "localhost"),
            "not valid for name",
        ),
        (format!("{no_tls}?sslmode=require"), "does not support TLS"),
        (
            format!("{no_tls}?sslrootcert=system"),
            "does not support TLS",
        ),
        (
            format!("postgres://postgres@127.0.0.1:{}/old", cluster.port),
            "use a UTF8 database",
        ),
    ] {
        let refusal = Site::at(url.clone()).refusal().await;
        assert!(refusal.contains(why), "{url}: {refusal}");
    }
}

async fn the_manuals_backup_is_private_and_restores(store: Store) {
    let site = Site::new(Store::Memory);
    let (tool, backup) = match store {
        Store::Sqlite => ("sqlite3 ", "tasks.db.backup"),
        _ => ("pg_dump ", "backup.dump"),
    };
    let blocks = include_str!("../../docs/stores.md").split("```");
    let mut scripts = blocks.filter_map(|block| block.strip_prefix("sh\n"));
    let script = scripts.find(|script| script.contains(tool)).unwrap();
    let (back_up, restore) = script.split_once("# Restore.").unwrap();

    // A dump holds a whole database, so these tests' schemas will not do.
    let cluster = (store == Store::Postgres).then(|| Cluster::new(&[]));
    let [url, restored_url] = match &cluster {
        Some(cluster) => {
            Site::at(cluster.url()).execute("CREATE DATABASE restored");
            let restored = format!("postgres://postgres@127.0.0.1:{}/restored", cluster.port);
            [cluster.url(), restored]
        }
        None => [(); 2].map(|()| format!("sqlite:{}", site.path("tasks.db").display())),
    };
    let run = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("umask 022\n{script}")]);
        shell.envs([("STORE_URL", &url), ("EMPTY_DATABASE_URL", &restored_url)]);
        output_of(shell.current_dir(site.path("")));
    };
    let server = Site::at(url.clone()).demo(&[]);
    let kept = server.client().run("before").await;
    run(back_up);
    server.client().run("after").await;
    kill(server).await;
    let mode = site.path(backup).metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    run(restore);
    let server = Site::at(restored_url.clone()).demo(&[]);
    assert_eq!(server.client().get(id(&kept)).await.unwrap(), kept);
    assert_eq!(total(&server.client()).await, 1);
}

async fn version_1_opens_whole(store: Store) {
    let name = format!("{store:?}-1").to_lowercase();
    if std::env::var("TEST_WRITE_FIXTURES").is_ok_and(|version| version == "1") {
        write_fixture(store, &name).await;
    }
    let (site, receiver) = (Site::new(store), Receiver::closed());
    site.execute(
        &fs::read_to_string(fixture(&name, "sql"))
            .unwrap()
            .replace(&hex_port(0), &hex_port(receiver.port)),
    );
    let was: Value = serde_json::from_slice(&fs::read(fixture(&name, "json")).unwrap()).unwrap();
    receiver.open();
    let server = site.serve(&FOR_EVER);
    let client = server.client();

    for kind in ["finished", "interrupted"] {
        assert_eq!(client.get(id(&was[kind])).await.unwrap(), was[kind]);
    }
    assert_eq!(
        client
            .send(json!({"message": was["message"]}))
            .await
            .unwrap(),
        was["finished"],
        "the receipt"
    );
    assert_eq!(
        receiver.story("COMPLETED").await,
        ["SUBMITTED", "WORKING", "done", "COMPLETED"]
    );
    assert_eq!(
        state(
            &client
                .answer(id(&was["interrupted"]), "finish")
                .await
                .unwrap()
        ),
        "COMPLETED"
    );
    assert_eq!(
        site.turns(id(&was["interrupted"]))[0]["memo"],
        json!({"turn": 1})
    );
    assert_eq!(
        output(&client.wait_for(id(&was["queued"]), "COMPLETED").await),
        "done"
    );
    let failed = client.wait_for(id(&was["running"]), "FAILED").await;
    assert_eq!(
        (
            reason(&failed),
            &*output(&failed),
            site.turns(id(&failed)).len()
        ),
        ("restart", "so far", 0)
    );
    assert_eq!(total(&client).await, 4);
}

async fn write_fixture(store: Store, name: &str) {
    let (site, receiver) = (Site::new(store), Receiver::closed());
    let server = site.serve(&[&FOR_EVER[..], &["--max-running", "1"]].concat());
    let (client, request) = (server.client(), receiver.hook(say("finish")));
    let was = json!({
        "message": request["message"],
        "finished": client.send(request.clone()).await.unwrap(),
        "interrupted": client.run("ask").await,
        "running": {"id": running(&client, say("hold")).await},
        "queued": {"id": client.submit(say("finish")).await.unwrap()},
    });
    receiver.has_refused().await;
    kill(server).await;
    fs::write(
        fixture(name, "sql"),
        dump(&site).replace(&hex_port(receiver.port), &hex_port(0)),
    )
    .unwrap();
    fs::write(fixture(name, "json"), format!("{was}\n")).unwrap();
}
