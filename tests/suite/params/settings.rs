//! What `a2ad check` makes of declarations, and of their places in a command.

use super::{RESIZE, SHOW};
use crate::support::cli;
use crate::support::common::*;

/// `command` has a word on each line, and `{}` stands for the parameter `v`.
fn check(declared: &str, command: &str) -> cli::Run {
    let command = command.replace("{}", "{a2a.param.v}");
    let mut options = vec!["--param", declared, "--"];
    options.extend(command.split('\n'));
    cli::check(&Launch::new(), &options)
}

#[test]
fn a_free_string_is_refused_where_it_would_be_code() {
    for command in [
        "sh\n-c\necho {}",
        "sh\n-c\n{}",
        "sh\n{}",
        "/bin/sh\n-ec\n--\necho '{}'",
        "sh\n-c\n-e\necho {}",
        "sh\n-o\nerrexit\n-c\necho {}",
        "env\nbash\n-euo\npipefail\n-c\necho {}",
        "env\n-S\necho {}",
        "timeout\n5\nsh\n-c\necho {}",
        "env\npython3.12\n-u\n-c\nprint('{}')",
        "env\npython3\n-cprint('{}')",
        "env\npython3\n-Ximporttime\n-c\n{}",
        "env\nnode\n--eval=f('{}')",
        "env\nperl\n-l\n-e\nf();\n-e\nprint '{}'",
        "env\nperl\n-ne\nprint if /{}/",
        "awk\n-F\n:\n/{}/",
        "env\nssh\nhost\nls\n{}",
        "xargs\n-n\n1\nbash\n-ec\necho {}",
        "env\n-iS\necho {}",
        "env\nscript\n-qec\necho {}\n/dev/null",
        "env\nsu\n--command=echo {}",
        "env\nnode\n-p\n-e\nf('{}')",
        "env\nnode\n--input-type\nmodule\n-e\nf('{}')",
        "env\nnode\n--import\n{}\nmain.js",
        "env\nperl\n-MEncode\n-e\nprint '{}'",
        "env\nperl\n-M{}\nmain.pl",
        "env\ngawk\n-i\ninplace\n/{}/",
        "env\ndocker\nrun\nnode\nnode\n-e\nf('{}')",
        "env\nsudo\n-u\nnode\nsh\n-c\necho {}",
        "sh\nwrap.sh\nbash\n-c\necho {}",
        "sed\ns/{}/x/",
        "sed\n-n\nfile\n-e\n/{}/p",
        "env\njq\n-r\n.{}",
        "env\njq\n--arg\na\nb\n--indent\n1\n{}\nfile",
        "env\nsqlite3\ndb\nselect '{}'",
        "env\npsql\ndb\n-U\nann\n-c\nselect '{}'",
        "env\ndocker\nexec\ndb\nmysql\n-e\nselect '{}'",
    ] {
        let run = check("v", command);
        assert_eq!(run.code, 2, "{command:?}: {run:?}");
        assert!(run.stderr.contains("pass it as an argument"), "{run:?}");
        assert_eq!(check("v:integer", command).code, 0, "{command:?}");
    }
    for command in [
        "sh\n-c\necho \"$1\"\nsh\n{}",
        "sh\n-c\nwc \"$@\"\nsh\n-c\n{}",
        "env\nsh\nscript.sh\n-c\n{}",
        "env\npython3\n-c\nimport sys\n{}",
        "env\npython3\n-m\ntool\n-c\n{}",
        "env\nnode\n-e\nf()\n{}",
        "awk\n-v\nword={}\n$1 == word",
        "grep\n-c\n{}",
        "env\njq\n-r\n--arg\nword\n{}\n.[$word]",
        "env\npsql\n-v\nword={}\n-f\nquery.sql",
        "env\ndocker\nrun\n--rm\n-e\nA={}\n--env=B={}\nimage\ntool\n{}",
        "env\ndocker\nrun\nimage\n--name\n{}",
        "env\ndocker\nrun\n--entrypoint\ntool\nimage\n{}",
        "env\ndocker\nlogs\n{}",
        "env\nuv\nrun\n--no-dev\n-m\npytest\n-k\n{}",
        "env\nuv\nrun\n--with\nrich\n--frozen\ntool.py\n{}",
        "find\n.\n-name\n{}\n-exec\ngrep\n-e\n{}\n;",
        "echo\n-Dname={}",
        "grep\nsh\n{}",
        "sed\n-n\n1p\n{}",
        "env\nOLD={}\nperl\n-pe\ns/\\Q$ENV{OLD}/new/",
        "env\nperl\n-MEncode\nmain.pl\n{}",
        "env\nsort\n-S\n{}",
        "env\n-i\ngrep\n{}",
        "xargs\n-r\ngrep\n{}",
        "timeout\n{}\nbash\n-ec\necho \"$1\"\nbash\n{}",
    ] {
        let run = check("v", command);
        assert_eq!(run.code, 0, "{command:?}: {run:?}");
    }
}

#[test]
fn a_free_string_is_refused_where_a_wrapper_would_run_it() {
    for command in [
        "env\n{}",
        "env\n{}=1\ntool",
        "env\nuv\nrun\n-m\n{}",
        "env\ndocker\nrun\n-m\n1g\nimage\n{}",
        "env\n-u\nHOME\nA=1\n./tools/{}",
        "xargs\n-n\n1\n{}",
        "timeout\n-s\nKILL\n5\n{}",
        "env\nnice\n-n\n5\ntimeout\n5\n{}\nfile",
        "env\ndocker\nrun\n--rm\n{}",
        "env\ndocker\nrun\n-v\n{}:/data\nimage\ntool",
        "env\ndocker\ncompose\nexec\n-u\nann\nweb\n{}",
        "env\ndocker\nrun\nimage\ntimeout\n5\n{}",
        "env\nuv\nrun\n--python\n3.12\n{}",
        "env\nuv\nrun\n--with={}\ntool.py",
        "env\nnpx\n-y\n{}",
        "env\nkubectl\nexec\npod\n--\n{}",
        "find\n.\n-exec\ntrue\n;\n-exec\n{}\n;",
    ] {
        let run = check("v", command);
        assert_eq!(run.code, 2, "{command:?}: {run:?}");
        assert!(run.stderr.contains("could choose the program"), "{run:?}");
    }
}

#[test]
fn a_bad_declaration_or_placeholder_is_a_fault() {
    for (declared, command, words) in [
        ("w", "echo\n{}", "names no declared parameter"),
        ("v", "echo\n{a2a.params.v}", "{a2a.param.KEY}"),
        ("v", "echo\n{a2a.param.v", "{a2a.param.KEY}"),
        ("v", "echo\n--{}", "could choose the option"),
        ("v", "echo\n-{}", "could choose the option"),
        ("v", "ls\n-l{}", "could choose the option"),
        ("v:int", "echo", "string, integer, number or boolean"),
        ("v:integer=1.5", "echo", "the default \"1.5\" must be"),
        ("a b", "echo", "a parameter's name"),
        ("message", "echo", "every MCP tool has"),
        ("files", "echo", "every MCP tool has"),
        ("taskId", "echo", "every MCP tool has"),
        ("contextId", "echo", "every MCP tool has"),
    ] {
        let run = check(declared, command);
        assert!(run.code == 2 && run.stderr.contains(words), "{run:?}");
    }
    let workers = "--param v --mode jsonl --workers 1 -- echo {a2a.param.v}";
    let run = cli::check(&Launch::new(), &Vec::from_iter(workers.split(' ')));
    assert!(run.stderr.contains("serves many tasks"), "{run:?}");
    let run = check("v", "echo");
    assert!(
        run.code == 0 && run.stderr.contains("does not reach echo"),
        "{run:?}"
    );
}

#[test]
fn a_fault_in_the_file_names_its_line() {
    for (table, words) in [
        ("typ = \"integer\"", "a2ad.toml:4: typ: unknown key"),
        ("choices = \"a\"", "a2ad.toml:4: choices: write an array"),
        ("minimum = 1", "a2ad.toml:3: v: only an integer or a number"),
        (
            "minimum = 1\ndefault = 0",
            "a2ad.toml:3: v: 0 is below the minimum",
        ),
        ("choices = []", "a2ad.toml:3: v: there are no choices"),
        (
            "choices = [1, 2]\ndefault = 3",
            "a2ad.toml:3: v: the default 3 is none of the choices",
        ),
    ] {
        let file = format!("[agents.a]\ncommand = [\"echo\"]\n[agents.a.params.v]\n{table}\n");
        let launch = Launch::new().file("a2ad.toml", file);
        let run = cli::check(&launch, &["--config", "a2ad.toml"]);
        assert!(run.code == 2 && run.stderr.contains(words), "{run:?}");
    }
}

#[test]
fn a_flag_or_a_variable_replaces_only_the_parameter_of_its_name() {
    let launch = Launch::new()
        .file("a2ad.toml", RESIZE)
        .file("show.sh", SHOW);
    let launch = launch.env("A2AD_PARAM", r#"["scale:number=2", "width=ignored"]"#);
    let options = ["--config", "a2ad.toml", "--param", "width:integer=64"];
    let run = cli::check(&launch, &options);
    for line in [
        r#"params.width = { type = "integer", default = 64 }  # --param"#,
        r#"params.scale = { type = "number", default = 2 }  # A2AD_PARAM"#,
        r#"params.format = { type = "string", default = "png", choices = ["png","jpg"] }  # a2ad.toml:12"#,
    ] {
        assert!(run.text().contains(line), "{}{}", run.text(), run.stderr);
    }
}
