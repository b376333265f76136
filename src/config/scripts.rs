//! Finds the words of a command that a shell or another interpreter runs as code.

use std::path::Path;

/// A word that is code, or that names the file or the module to run.
pub struct Script {
    pub index: usize,
    /// How that interpreter takes a value as an argument. `{}` stands for the value.
    pub example: &'static str,
}

/// How a family of programs is given its code.
struct Interpreter {
    /// Without their versions.
    names: &'static [&'static str],
    /// The short options whose value is code.
    code_letters: &'static str,
    /// The other options whose value is code.
    code_options: &'static [&'static str],
    /// The options whose value is the next word, and is no code.
    valued_options: &'static [&'static str],
    example: &'static str,
}

/// A shell's `-c` is a switch. With it or without, the first word that is no option says what runs.
#[rustfmt::skip]
const INTERPRETERS: &[Interpreter] = &[
    Interpreter {
        names: &["sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "rbash", "tcsh", "zsh"],
        code_letters: "", code_options: &["--command"], valued_options: &["--init-file", "--rcfile"],
        example: r#"sh -c 'tool "$1"' sh {}"#,
    },
    Interpreter {
        names: &["python", "pypy"],
        code_letters: "cm", code_options: &[], valued_options: &["-W", "-X"],
        example: "python3 -c 'import sys; print(sys.argv[1])' {}",
    },
    Interpreter {
        names: &["node", "nodejs", "bun"],
        code_letters: "ep", code_options: &["--eval", "--print"], valued_options: &["-r", "--import", "--require"],
        example: "node -e 'console.log(process.argv[1])' {}",
    },
    Interpreter {
        names: &["perl", "ruby", "lua", "julia", "Rscript", "osascript"],
        code_letters: "eE", code_options: &["--eval"], valued_options: &["-I", "-r"],
        example: "perl -e 'print $ARGV[0]' {}",
    },
    Interpreter {
        names: &["php"],
        code_letters: "rBRE", code_options: &[], valued_options: &["-d"],
        example: "php -r 'echo $argv[1];' {}",
    },
    Interpreter {
        names: &["awk", "gawk", "mawk", "nawk"],
        code_letters: "ef", code_options: &["--file", "--source"], valued_options: &["-F", "-v"],
        example: "awk -v word={} '$1 == word'",
    },
];

/// These give the value of `-c` to a shell.
const SHELL_CALLERS: &[&str] = &["flock", "runuser", "script", "su"];
/// These join all their arguments into one script.
const JOINERS: &[&str] = &["parallel", "powershell", "pwsh", "ssh", "watch"];
/// These run the command that their arguments are, so an interpreter may come later.
const WRAPPERS: &[&str] = &[
    "busybox", "bwrap", "chroot", "doas", "docker", "env", "find", "firejail", "flock", "ionice",
    "kubectl", "nice", "nohup", "npx", "podman", "poetry", "setsid", "stdbuf", "sudo", "taskset",
    "time", "timeout", "unshare", "uv", "xargs", "xvfb-run",
];

pub fn find(command: &[String]) -> Vec<Script> {
    let shells = &INTERPRETERS[0];
    let is_wrapped = command
        .first()
        .is_some_and(|word| is_one_of(word, WRAPPERS));
    let (mut scripts, mut index) = (Vec::new(), 0);
    while let Some(word) = command.get(index) {
        let rest = index + 1..command.len();
        let is_run = index == 0 || (is_wrapped && scripts.is_empty());
        let named = INTERPRETERS.iter().find(|one| is_one_of(word, one.names));
        let found = match named {
            // Elsewhere the word may be mere text, as in `grep python`, unless an option follows it.
            Some(interpreter) if is_run || is_option(command.get(index + 1)) => {
                interpreter.code_in(command, rest.start)
            }
            None if is_run && is_one_of(word, JOINERS) => rest.collect(),
            None if is_run && is_one_of(word, SHELL_CALLERS) => {
                let follows_c = |at: &usize| matches!(&*command[at - 1], "-c" | "--command");
                rest.filter(follows_c).collect()
            }
            None if is_run && is_one_of(word, &["env"]) => {
                let is_split = |one: &String| one.starts_with("-S") || one.starts_with("--split");
                rest.skip_while(|at| !is_split(&command[*at])).collect()
            }
            _ => Vec::new(),
        };
        // The word after a shell's script is its `$0`, which is often `sh` again.
        index = found.last().map_or(index + 1, |last| last + 2);
        let example = named.unwrap_or(shells).example;
        scripts.extend(found.into_iter().map(|index| Script { index, example }));
    }
    scripts
}

impl Interpreter {
    /// The indexes of the code among the arguments, which begin at `start`.
    fn code_in(&self, command: &[String], start: usize) -> Vec<usize> {
        let is_shell = self.code_letters.is_empty();
        let (mut code, mut index) = (Vec::new(), start);
        while let Some(word) = command.get(index) {
            let letters = word.strip_prefix('-').filter(|rest| !rest.starts_with('-'));
            let letters = letters.or(word.strip_prefix('+').filter(|_| is_shell));
            let letters = letters.unwrap_or_default();
            // What follows the letters, as in `-F:` or `-cprint(1)`, is an option's value.
            let cluster = letters.split(|c: char| !c.is_ascii_alphanumeric()).next();
            let is_code_letter = |c: char| self.code_letters.contains(c);
            let long_name = word.split('=').next().unwrap_or_default();
            let is_valued = self.valued_options.iter().any(|one| word.starts_with(one));
            if self.code_options.contains(&long_name)
                || (!is_valued && cluster.unwrap_or_default().contains(is_code_letter))
            {
                let is_apart = cluster == Some(letters) && letters.ends_with(is_code_letter);
                index += usize::from(is_apart || self.code_options.contains(&word.as_str()));
                code.push(index);
                // Python gives all that follows its code to that code.
                if self.names.contains(&"python") {
                    break;
                }
            } else if (self.valued_options.contains(&word.as_str())
                || (is_shell && letters.ends_with(['o', 'O'])))
                && !is_option(command.get(index + 1))
            {
                index += 1;
            } else if letters.is_empty() && !word.starts_with('-') {
                if code.is_empty() {
                    code.push(index);
                }
                break;
            }
            index += 1;
        }
        code
    }
}

fn is_option(word: Option<&String>) -> bool {
    word.is_some_and(|word| word.starts_with('-'))
}

fn is_one_of(word: &str, names: &[&str]) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default();
    let name = name.to_str().unwrap_or_default();
    names.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}
