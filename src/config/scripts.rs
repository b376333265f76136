//! Finds the words of a command that say what runs: its program, and the code for a shell or another interpreter.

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
    // Its scripts can run commands and write files, and take no arguments.
    Interpreter {
        names: &["sed", "gsed"],
        code_letters: "ef", code_options: &["--expression", "--file"], valued_options: &["-l"],
        loading_options: &[],
        example: r"env OLD={} perl -pe 's/\Q$ENV{OLD}/new/'",
    },
];

/// These give the value of `-c` to a shell.
const SHELL_CALLERS: &[&str] = &["flock", "runuser", "script", "su"];
/// These join all their arguments into one script.
const JOINERS: &[&str] = &["parallel", "powershell", "pwsh", "ssh", "watch"];
/// These run a command that stands somewhere among their arguments, so an interpreter may come later.
const RUNNERS: &[&str] = &[
    "bwrap", "docker", "find", "firejail", "kubectl", "npx", "podman", "poetry", "unshare", "uv",
    "xvfb-run",
];

/// These run the command that follows their own arguments. Each has its name, how many operands come before that
/// command, and the options whose value is the next word.
#[rustfmt::skip]
const WRAPPERS: &[(&str, usize, &[&str])] = &[
    ("busybox", 0, &[]),
    ("chroot", 1, &["--groups", "--userspec"]),
    ("doas", 0, &["-u"]),
    ("env", 0, &["-C", "-u", "--chdir", "--unset"]),
    ("flock", 1, &["-E", "-w", "--timeout", "--wait"]),
    ("ionice", 0, &["-c", "-n", "--class", "--classdata"]),
    ("nice", 0, &["-n", "--adjustment"]),
    ("nohup", 0, &[]),
    ("setsid", 0, &[]),
    ("stdbuf", 0, &["-e", "-i", "-o", "--error", "--input", "--output"]),
    ("sudo", 0, &["-D", "-g", "-u", "--chdir", "--group", "--user"]),
    ("taskset", 1, &[]),
    ("time", 0, &["-f", "-o", "--format", "--output"]),
    ("timeout", 1, &["-k", "-s", "--kill-after", "--signal"]),
    ("xargs", 0, &[
        "-a", "-d", "-E", "-I", "-L", "-n", "-P", "-s", "--arg-file", "--delimiter", "--max-args", "--max-chars", "--max-procs",
    ]),
];

/// The index of the program that runs in the end, such as that of `tool` in `env A=1 timeout 5 tool`.
pub fn program(command: &[String]) -> usize {
    let mut index = 0;
    while let Some(name) = command.get(index)
        && let Some(&(_, mut operands, valued_options)) =
            WRAPPERS.iter().find(|one| is_one_of(name, &[one.0]))
    {
        index += 1;
        while let Some(word) = command.get(index) {
            let before_placeholders = word.split('{').next().unwrap_or_default();
            if valued_options.contains(&word.as_str()) {
                index += 1;
            } else if !word.starts_with('-') && !before_placeholders.contains('=') {
                if operands == 0 {
                    break;
                }
                operands -= 1;
            }
            index += 1;
        }
    }
    index
}

pub fn find(command: &[String]) -> Vec<Script> {
    let shells = &INTERPRETERS[0];
    let is_runner = command.first().is_some_and(|word| is_one_of(word, RUNNERS));
    let is_wrapped = is_runner || program(command) > 0;
    let (mut scripts, mut shells_name) = (Vec::<Script>::new(), None);
    for (index, word) in command.iter().enumerate() {
        if shells_name == Some(index) {
            continue;
        }
        let rest = index + 1..command.len();
        // What was taken for a script may be the program, as in `sudo -u node ssh`.
        let is_run = index == 0 || (is_wrapped && scripts.iter().all(|one| one.index >= index));
        let named = INTERPRETERS.iter().find(|one| is_one_of(word, one.names));
        let found: Vec<usize> = match named {
            // Elsewhere the word may be mere text, as in `grep python`, unless an option follows it.
            Some(interpreter) if is_run || is_option(command.get(index + 1)) => {
                interpreter.code_in(command, rest.start)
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
                let split = own.iter().take(program(own)).position(is_split);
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
        let example = named.unwrap_or(shells).example;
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
            if begins_with(self.loading_options) {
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

fn is_one_of(word: &str, names: &[&str]) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default();
    let name = name.to_str().unwrap_or_default();
    names.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}
