//! Finds the words of a command that are code for a shell or another interpreter.

use super::programs::{behind_wrappers, is_one_of};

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
    /// The options whose value is code that runs before the script.
    loading_options: &'static [&'static str],
    example: &'static str,
}

/// A shell's `-c` is a switch. With it or without, the first word that is no option says what runs.
#[rustfmt::skip]
const INTERPRETERS: &[Interpreter] = &[
    Interpreter {
        names: &["sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "rbash", "tcsh", "zsh"],
        code_letters: "", code_options: &["--command"], valued_options: &[],
        loading_options: &["--init-file", "--rcfile"],
        example: r#"sh -c 'tool "$1"' sh {}"#,
    },
    Interpreter {
        names: &["python", "pypy"],
        code_letters: "cm", code_options: &[], valued_options: &["-W", "-X"],
        loading_options: &[],
        example: "python3 -c 'import sys; print(sys.argv[1])' {}",
    },
    Interpreter {
        names: &["node", "nodejs", "bun"],
        code_letters: "ep", code_options: &["--eval", "--print"], valued_options: &["-C"],
        loading_options: &["-r", "--import", "--loader", "--require"],
        example: "node -e 'console.log(process.argv[1])' {}",
    },
    Interpreter {
        names: &["perl", "ruby", "lua", "julia", "Rscript", "osascript"],
        code_letters: "eE", code_options: &["--eval"], valued_options: &["-I"],
        loading_options: &["-M", "-m", "-r"],
        example: "perl -e 'print $ARGV[0]' {}",
    },
    Interpreter {
        names: &["php"],
        code_letters: "rBRE", code_options: &[], valued_options: &["-c"],
        loading_options: &["-d"],
        example: "php -r 'echo $argv[1];' {}",
    },
    Interpreter {
        names: &["awk", "gawk", "mawk", "nawk"],
        code_letters: "ef", code_options: &["--file", "--source"], valued_options: &["-F", "-v", "--assign", "--field-separator"],
        loading_options: &["-i", "-l", "--include", "--load"],
        example: "awk -v word={} '$1 == word'",
    },
    // A filter can read the environment, and all of the input.
    Interpreter {
        names: &["jq", "gojq", "jaq"],
        code_letters: "f", code_options: &["--from-file"], valued_options: &["--indent"],
        loading_options: &["-L", "--library-path"],
        example: "jq --arg word {} '.[$word]'",
    },
    // Its scripts can run commands and write files, and take no arguments.
    Interpreter {
        names: &["sed", "gsed"],
        code_letters: "ef", code_options: &["--expression", "--file"], valued_options: &["-l"],
        loading_options: &[],
        example: r"env OLD={} perl -pe 's/\Q$ENV{OLD}/new/'",
    },
];

/// jq's options that take a name and a value.
const PAIR_OPTIONS: &[&str] = &["--arg", "--argjson", "--rawfile", "--slurpfile"];
/// Any argument of these may be SQL or a command of the client's own, or may lead it to another database.
const SQL_CLIENTS: &[&str] = &["duckdb", "mariadb", "mysql", "psql", "sqlite"];
const SQL_EXAMPLE: &str = "psql -v word={} -f query.sql, or python3 query.py {}";
/// These give the value of `-c` to a shell.
const SHELL_CALLERS: &[&str] = &["flock", "runuser", "script", "su"];
/// These join all their arguments into one script.
const JOINERS: &[&str] = &["parallel", "powershell", "pwsh", "ssh", "watch"];
/// These run a command that stands somewhere among their arguments, so an interpreter may come later.
const RUNNERS: &[&str] = &[
    "bwrap", "docker", "find", "firejail", "kubectl", "npx", "podman", "poetry", "unshare", "uv",
    "uvx", "xvfb-run",
];

pub fn find(command: &[String]) -> Vec<Script> {
    let shells = &INTERPRETERS[0];
    let is_runner = command.first().is_some_and(|word| is_one_of(word, RUNNERS));
    let is_wrapped = is_runner || behind_wrappers(command) > 0;
    let (mut scripts, mut shells_name) = (Vec::<Script>::new(), None);
    for (index, word) in command.iter().enumerate() {
        if shells_name == Some(index) {
            continue;
        }
        let rest = index + 1..command.len();
        // What was taken for a script may be the program, as in `sudo -u node ssh`.
        let is_run = index == 0 || (is_wrapped && scripts.iter().all(|one| one.index >= index));
        let named = INTERPRETERS.iter().find(|one| is_one_of(word, one.names));
        let takes_sql = is_run && is_one_of(word, SQL_CLIENTS);
        let found: Vec<usize> = match named {
            // Elsewhere the word may be mere text, as in `grep python`, unless an option follows it.
            Some(interpreter) if is_run || is_option(command.get(index + 1)) => {
                interpreter.code_in(command, rest.start)
            }
            None if takes_sql => {
                let sets_variable = |at: usize| {
                    is_one_of(word, &["psql"])
                        && ["-v", "--set", "--variable"].contains(&&*command[at - 1])
                };
                rest.filter(|at| !sets_variable(*at)).collect()
            }
            None if is_run && is_one_of(word, JOINERS) => rest.collect(),
            None if is_run && is_one_of(word, SHELL_CALLERS) => {
                let is_c = |one: &String| has_letter(one, 'c') || one.starts_with("--command");
                let is_bare_c =
                    |one: &String| is_c(one) && (one.ends_with('c') || one == "--command");
                rest.filter(|at| is_c(&command[*at]) || is_bare_c(&command[at - 1]))
                    .collect()
            }
            None if is_run && is_one_of(word, &["env"]) => {
                let is_split = |one: &String| has_letter(one, 'S') || one.starts_with("--split");
                let own = &command[index..];
                let split = own.iter().take(behind_wrappers(own)).position(is_split);
                split.map_or(Vec::new(), |at| (index + at..command.len()).collect())
            }
            _ => Vec::new(),
        };
        // The word after the script of `sh -c` is its `$0`, which is often `sh` again.
        if let Some(&last) = found.last()
            && is_one_of(word, shells.names)
            && command[index..last].iter().any(|one| has_letter(one, 'c'))
        {
            shells_name = Some(last + 1);
        }
        let example = if takes_sql {
            SQL_EXAMPLE
        } else {
            named.unwrap_or(shells).example
        };
        scripts.extend(found.into_iter().map(|index| Script { index, example }));
    }
    scripts
}

impl Interpreter {
    /// The indexes of the code among the arguments, which begin at `start`.
    fn code_in(&self, command: &[String], start: usize) -> Vec<usize> {
        let is_shell = self.code_letters.is_empty();
        let (mut code, mut has_script, mut index) = (Vec::new(), false, start);
        while let Some(word) = command.get(index) {
            let letters = word.strip_prefix('-').filter(|rest| !rest.starts_with('-'));
            let letters = letters.or(word.strip_prefix('+').filter(|_| is_shell));
            let letters = letters.unwrap_or_default();
            // What follows the letters, as in `-F:` or `-cprint(1)`, is an option's value.
            let cluster = letters.split(|c: char| !c.is_ascii_alphanumeric()).next();
            let is_code_letter = |c: char| self.code_letters.contains(c);
            let long_name = word.split('=').next().unwrap_or_default();
            let begins_with = |options: &[&str]| options.iter().any(|one| word.starts_with(one));
            // An option is not another's value, as in `node -p -e`.
            let may_have_value = !is_option(command.get(index + 1));
            if self.names.contains(&"jq") && PAIR_OPTIONS.contains(&word.as_str()) {
                index += 2;
            } else if begins_with(self.loading_options) {
                index +=
                    usize::from(may_have_value && self.loading_options.contains(&word.as_str()));
                code.push(index);
            } else if self.code_options.contains(&long_name)
                || (!begins_with(self.valued_options)
                    && cluster.unwrap_or_default().contains(is_code_letter))
            {
                let is_apart = (cluster == Some(letters) && letters.ends_with(is_code_letter))
                    || self.code_options.contains(&word.as_str());
                code.push(index + usize::from(is_apart));
                index += usize::from(is_apart && may_have_value);
                has_script = true;
                // Python gives all that follows its code to that code.
                if self.names.contains(&"python") {
                    break;
                }
            } else if self.valued_options.contains(&word.as_str())
                || (is_shell && letters.ends_with(['o', 'O']))
            {
                index += usize::from(may_have_value);
            } else if letters.is_empty() && !word.starts_with('-') {
                if !has_script {
                    code.push(index);
                }
                // This may be the value of an option that is not listed here, as in `node --input-type module -e`.
                let before = &command[index - 1];
                let may_be_value =
                    before.starts_with("--") && before != "--" && !before.contains('=');
                if self.names.contains(&"sed") {
                    // It reads options after its files too.
                    has_script = true;
                } else if !(may_be_value && is_option(command.get(index + 1))) {
                    break;
                }
            }
            index += 1;
        }
        code
    }
}

/// Whether `word` is a cluster of short options with this one in it, as `-qec` has `c`.
fn has_letter(word: &str, letter: char) -> bool {
    let letters = word.strip_prefix('-').unwrap_or_default().chars();
    letters
        .take_while(char::is_ascii_alphabetic)
        .any(|one| one == letter)
}

fn is_option(word: Option<&String>) -> bool {
    word.is_some_and(|word| word.starts_with('-'))
}
