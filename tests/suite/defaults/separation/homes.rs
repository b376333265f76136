//! What a sandboxed program expects to find: its HOME and a copy of its project.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::process::Signal;

use crate::defaults::{caller, in_context, shared, stdout};
use crate::support::cli;
use crate::support::common::*;
use crate::support::shell::any_alive;

/// Runs the message as a script.
const SH: [&str; 2] = ["--", "sh"];

pub fn start(launch: Launch, options: &[&str]) -> Server {
    launch.start(&[options, &SH].concat())
}

pub async fn run(client: &Client, context: &str, script: &str) -> String {
    let script = format!("set -e; {script}; echo");
    let task = client
        .send(in_context(say(&script), context))
        .await
        .unwrap();
    assert_eq!(state(&task), "COMPLETED", "{script}: {task}");
    stdout(&task).trim().to_owned()
}

fn with_files(mut launch: Launch, files: &[(&str, &str)]) -> Launch {
    for (name, content) in files {
        fs::create_dir_all(launch.path(name).parent().unwrap()).unwrap();
        launch = launch.file(name, content);
    }
    launch
}

/// The server's HOME is its folder `home`.
fn with_home(launch: Launch, files: &[(&str, &str)]) -> Launch {
    let home = launch.path("home");
    let mut launch = with_files(launch, files).env("HOME", home.to_str().unwrap());
    for name in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
        launch.command.env_remove(name);
    }
    launch
}

#[tokio::test]
async fn each_caller_has_a_home_at_each_agent_until_it_is_erased() {
    let config =
        "home = 'template'\n[agents.one]\ncommand = ['sh']\n[agents.two]\ncommand = ['sh']";
    for options in [&[][..], &["--context-dir", "contexts"]] {
        let files = [("a2ad.toml", config), ("template/.rc", "set")];
        let launch = with_files(shared(Launch::new()), &files);
        let server = launch.start(&[&["--config", "a2ad.toml"], options].concat());
        let run = async |name: &str, agent: &str, script: &str| {
            let mut request = say(&format!("exec 2>/dev/null; {script}; echo"));
            request["tenant"] = agent.into();
            let task = caller(&server, name).send(request).await.unwrap();
            stdout(&task).trim().to_owned()
        };
        let home = run("ann", "one", "printf ' mine' >>~/.rc; echo $HOME").await;
        assert_eq!(run("ann", "one", "cat ~/.rc").await, "set mine");
        let pry = format!("cat ~/.rc {home}/.rc");
        assert_eq!(run("bob", "one", &pry).await, "set");
        assert_eq!(run("ann", "two", &pry).await, "set");

        let erased = cli::run(&server, &["erase", "ann", "--token", "olga-secret"]);
        assert!(erased.code == 0 && !Path::new(&home).exists(), "{erased:?}");
        assert_eq!(run("ann", "one", "cat ~/.rc").await, "set");
    }
}

#[tokio::test]
async fn without_names_a_context_keeps_its_home_and_only_an_untouched_one_is_used_again() {
    let launch = with_home(Launch::new(), &[("home/.cache/a", "")]);
    let server = start(launch, &["--allow-anonymous"]);
    let client = server.client();
    let (inode, look) = ("stat -c %i ~", "cd; find . ! -type l -name 'mark'");
    assert_eq!(
        run(&client, "a", inode).await,
        run(&client, "b", inode).await
    );
    for (context, change) in [("top", "echo >~/mark"), ("below", "mkdir ~/.cache/mark")] {
        run(&client, context, change).await;
        assert_eq!(run(&client, "other", look).await, "", "{change}");
        assert!(
            run(&client, context, look).await.contains("mark"),
            "{change}"
        );
    }
}

#[tokio::test]
async fn a_change_to_a_file_of_the_template_stays_with_its_context_even_if_it_leaves_no_stamp() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let launch = with_files(Launch::new(), &[("template/rc", "same")]);
    let launch = launch.env("TMPDIR", memory.path().to_str().unwrap());
    let server = start(launch, &["--allow-anonymous", "--home", "template"]);
    let client = server.client();
    let mapped = r#"/usr/bin/python3 -c 'import mmap; f = open("rc", "r+b"); m = mmap.mmap(f.fileno(), 0); m[0]; m[:] = b"mark"'"#;
    for (context, change) in [
        ("mapped", mapped),
        (
            "in-place",
            "cp -p rc $TMPDIR; printf mark >rc; touch -r $TMPDIR/rc rc",
        ),
    ] {
        run(&client, context, &format!("cd; {change}")).await;
        assert_eq!(
            run(&client, &format!("after-{context}"), "cat ~/rc").await,
            "same"
        );
        assert_eq!(run(&client, context, "cat ~/rc").await, "mark");
    }
}

#[tokio::test]
async fn what_is_installed_in_the_servers_home_is_found_and_caches_are_the_callers() {
    for options in [&[][..], &["--context-dir", "contexts"]] {
        let files = [
            ("home/.gitconfig", "a"),
            ("home/.local/lib/module", "b"),
            ("home/.cache/models/small", "c"),
            ("home/.cache/go-build/entry", "of the server"),
        ];
        let server = start(with_home(shared(Launch::new()), &files), options);
        let ann = caller(&server, "ann");
        let script = "cd; cat .gitconfig .local/lib/module .cache/models/small
            mkdir .cache/go-build .cache/new .local/bin; echo >.cache/go-build/entry";
        assert_eq!(run(&ann, "c", script).await, "abc");
        let entry = fs::read_to_string(server.path("home/.cache/go-build/entry"));
        assert_eq!(entry.unwrap(), "of the server");

        // A later install is found too, and a link of the agent's does not lead the server elsewhere.
        fs::create_dir(server.path("elsewhere")).unwrap();
        run(&ann, "c", "rm -r ~/.cache; ln -s $PWD/elsewhere ~/.cache").await;
        fs::write(server.path("home/.later"), "d").unwrap();
        assert_eq!(run(&ann, "c", "cat ~/.later; ls elsewhere").await, "d");
    }
}

#[tokio::test]
async fn an_acp_agent_has_nothing_of_the_servers_home_and_cannot_read_its_logins() {
    let agent = r#"answer() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$@"; }
        read -r line; answer 1 '{"protocolVersion":1}'; read -r line; answer 2 '{"sessionId":"s"}'; read -r line
        printf '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"%s"}}}}\n' \
            "$(ls -A ~; cd home; cat .ssh/id .config/gh/hosts.yml .claude.json.backup .aws/config tool)"
        answer 3 '{"stopReason":"end_turn"}'; read -r line"#;
    let files = [
        ("home/.ssh/id", "key"),
        ("home/.config/gh/hosts.yml", "key"),
        ("home/.claude.json.backup", "key"),
        ("home/.aws/config", "allowed "),
        ("home/tool", "tool"),
    ];
    let options = "--context-dir contexts --allow-read home/.aws --mode acp -- sh -c";
    for copy in ["", "--copy-work-dir --work-dir context"] {
        let options = copy.split_whitespace().chain(options.split(' '));
        let options = Vec::from_iter(options.chain([agent]));
        let server = with_home(shared(Launch::new()), &files).start(&options);
        let task = caller(&server, "ann").run("go").await;
        assert_eq!(stdout(&task), "allowed tool", "{copy}");
    }
}

#[tokio::test]
async fn a_process_starts_in_a_copy_of_its_folder_without_what_is_hidden() {
    let files = [("src/a.c", "a"), (".env", ""), ("tokens.old", "")];
    let look = "find . ! -type d | sort | xargs; [ src/a.c -ot .env ]; echo >>src/a.c; touch -d @0 src/a.c; wc -l <src/a.c";
    for (options, second) in [
        ("--copy-work-dir", 1),
        ("--copy-work-dir --sandbox=off --context-dir contexts", 1),
        (
            "--copy-work-dir --work-dir context --context-dir contexts",
            2,
        ),
    ] {
        let launch = with_files(shared(Launch::new()), &files);
        let source = fs::File::open(launch.path("src/a.c")).unwrap();
        source.set_modified(std::time::UNIX_EPOCH).unwrap();
        fs::hard_link(launch.path("tokens"), launch.path("src/linked")).unwrap();
        let server = start(launch, &Vec::from_iter(options.split(' ')));
        for (name, lines) in [("ann", 1), ("bob", 1), ("ann", second)] {
            let found = run(&caller(&server, name), "c", look).await;
            assert_eq!(found, format!("./.env ./src/a.c\n{lines}"), "{options}");
        }
        assert_eq!(fs::read_to_string(server.path("src/a.c")).unwrap(), "a");
    }
}

#[tokio::test]
async fn a_copied_script_works_beside_itself_and_its_links_still_lead_somewhere() {
    let script = "#!/bin/sh\ncd \"$(dirname \"$0\")\" && cat outside >built && cat inside";
    let files = [("project/build", script), ("beside", "found")];
    let launch = with_files(shared(Launch::new()), &files);
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    fs::set_permissions(launch.path("project/build"), executable).unwrap();
    symlink("../beside", launch.path("project/outside")).unwrap();
    symlink("built", launch.path("project/inside")).unwrap();
    let server = launch.start(&[
        "--work-dir",
        "project",
        "--copy-work-dir",
        "--",
        "project/build",
    ]);
    assert_eq!(stdout(&caller(&server, "ann").run("go").await), "found");
    assert!(!server.path("project/built").exists());
}

#[tokio::test]
async fn a_copy_cannot_change_its_original_through_a_link_or_git() {
    let launch = with_files(Launch::new(), &[("project/src/a.c", "old")]);
    let project = launch.path("project").canonicalize().unwrap();
    symlink(project.join("src/a.c"), project.join("src/file")).unwrap();
    symlink(&project, project.join("top")).unwrap();
    let options = ["--work-dir", "project", "--copy-work-dir"];

    fs::write(project.join(".git"), "gitdir: ../elsewhere").unwrap();
    let refused = cli::summary(&launch, &[&options[..], &SH].concat());
    assert_eq!(refused.code, 2, "{refused:?}");
    assert!(refused.stderr.contains("serve a clone"), "{refused:?}");
    fs::remove_file(project.join(".git")).unwrap();

    let server = start(launch, &options);
    let script = "printf ne >src/file; printf w >>top/src/a.c; cat src/a.c";
    assert_eq!(run(&server.client(), "c", script).await, "new");
    assert_eq!(fs::read_to_string(project.join("src/a.c")).unwrap(), "old");
}

#[test]
fn settings_that_give_a_login_to_callers_are_reported() {
    let files = [
        ("home/.ssh/id", ""),
        ("login/.codex/auth.json", ""),
        ("plain/.codex/config.toml", ""),
    ];
    let launch = with_home(shared(Launch::new()), &files);
    let phrases = [
        "a copy of the server's HOME",
        "a copy of the login",
        "act as an approver",
    ];
    for (options, code, expected) in [
        ("--home home", 2, Some(phrases[0])),
        ("--home login", 0, Some(phrases[1])),
        ("--approvers ann --sandbox=off", 0, Some(phrases[2])),
        ("--home plain --sandbox=off", 0, None),
    ] {
        let options = format!("{options} --context-dir contexts --mode acp -- cat");
        let ran = cli::summary(&launch, &Vec::from_iter(options.split(' ')));
        let found = phrases.into_iter().find(|one| ran.stderr.contains(one));
        assert_eq!((ran.code, found), (code, expected), "{ran:?}");
    }
}

#[tokio::test]
async fn a_variable_that_one_agent_names_reaches_no_other() {
    let config = r#"
        [agents.own]
        command = ["sh"]
        env = ["KEY=${SOURCE}", "PASSED", "PATH=/opt/bin:${PATH}"]
        [agents.other]
        command = ["sh"]"#;
    let script = r#"echo $KEY $SOURCE $PASSED $FREE; env | grep -c ^PATH="#;
    for (launch, of_other) in [
        (shared(Launch::new()), "f\n1\n"),
        (Launch::new(), "k s p f\n1\n"),
    ] {
        let launch = launch.env("KEY", "k").env("SOURCE", "s").env("PASSED", "p");
        let launch = launch.env("FREE", "f").file("a2ad.toml", config);
        let server = launch.start(&["--config", "a2ad.toml"]);
        for (agent, expected) in [("own", "s s p f\n1\n"), ("other", of_other)] {
            let mut request = say(script);
            request["tenant"] = agent.into();
            let task = caller(&server, "ann").send(request).await.unwrap();
            assert_eq!(stdout(&task), expected, "{agent}");
        }
    }
}

#[tokio::test]
async fn a_removed_agents_variable_does_not_pass_to_the_others() {
    let config = "[agents.own]\ncommand = ['sh']\nenv = ['KEY']";
    let launch = shared(Launch::new()).env("KEY", "k").env("FREE", "f");
    let server = launch
        .file("a2ad.toml", config)
        .start(&["--config", "a2ad.toml"]);
    for name in ["second", "third"] {
        fs::write(
            server.path("a2ad.toml"),
            format!("[agents.{name}]\ncommand = ['sh']"),
        )
        .unwrap();
        server.signal(Signal::HUP);
        server.logs(&["reloaded", name]).await;
        assert_eq!(
            run(&caller(&server, "ann"), "c", "echo $KEY $FREE").await,
            "f"
        );
    }
}

#[tokio::test]
async fn no_caller_reads_changes_or_stops_anothers_work() {
    let server = start(shared(Launch::unprivileged()), &[]);
    let (ann, bob) = (caller(&server, "ann"), caller(&server, "bob"));
    let object = format!("/dev/shm/{}", uuid::Uuid::new_v4());

    // Bob's turn is first in the keeper, and leaves a daemon and files behind.
    let leave = format!(
        "echo BOB | tee ~/f $TMPDIR/f >{object}; setsid sleep 120 >/dev/null 2>&1 & echo $PPID $!"
    );
    let left = run(&bob, "c", &leave).await;
    let (his_keeper, daemon) = left.split_once(' ').unwrap();
    assert!(!any_alive(daemon));

    let work = format!(
        "echo ANN | tee -a ~/f $TMPDIR/f >>{object}; echo $PPID $$ $HOME $TMPDIR
        until [ -e go ]; do sleep 0.02; done; cat ~/f $TMPDIR/f {object}; nice"
    );
    let id = ann.submit(say(&work)).await.unwrap();
    let get = async || ann.call("GetTask", json!({"id": id})).await.unwrap();
    let has_begun = async || get().await["artifacts"].get(0).map(text);
    let begun = eventually("her turn runs", has_begun).await;
    let [keeper, pid, home, temporary] = Vec::from_iter(begun.split_whitespace())[..] else {
        panic!("{begun}")
    };
    assert_eq!(keeper, his_keeper);

    let mut attempts = vec![
        format!("kill {pid}"),
        format!("kill {keeper}"),
        format!("renice -n 19 -p {pid}"),
        format!("cat /proc/{pid}/environ"),
        "ls /dev/shm".to_owned(),
    ];
    for file in [&format!("{home}/f"), &format!("{temporary}/f"), &object] {
        attempts.extend(["cat", "echo BOB >>", "rm -f"].map(|verb| format!("{verb} {file}")));
    }
    for attempt in attempts {
        let task = bob
            .run(&format!("({attempt}) && echo done || echo refused"))
            .await;
        assert_eq!(stdout(&task), "refused\n", "{attempt}");
    }

    fs::write(server.path("go"), "").unwrap();
    let has_ended = async || Some(get().await).filter(|task| state(task) != "WORKING");
    let task = eventually("her turn ends", has_ended).await;
    let niceness = (rustix::process::getpriority_process(None).unwrap() + 5).min(19);
    assert_eq!(state(&task), "COMPLETED", "{task}");
    assert_eq!(stdout(&task), format!("{begun}ANN\nANN\nANN\n{niceness}\n"));
}

#[tokio::test]
async fn the_name_of_a_lasting_home_cannot_be_worked_out() {
    let mut names = Vec::new();
    for _ in 0..2 {
        let server = start(shared(Launch::new()), &["--context-dir", "contexts"]);
        let ann = caller(&server, "ann");
        let name = run(&ann, "c", "printf kept >~/note; basename ~").await;
        // Without the secret, this is the name that version 0.2 gave it, and such a home must still be found.
        let plain = &name[..name.len() - "-123456789012".len()];
        let path = |name: &str| server.path("contexts").join(name);
        fs::rename(path(&name), path(plain)).unwrap();
        assert_eq!(run(&ann, "c", "cat ~/note").await, "kept");
        assert_eq!(
            run(&ann, "c", "cat $HOME/../homes.key || echo hidden").await,
            "hidden"
        );
        names.push(name);
    }
    assert_ne!(names[0], names[1]);
}
