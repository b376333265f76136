//! Finds the words of a command that choose the program which runs in the end.

use std::path::Path;

/// These fetch or enter an environment, and run a program in it. Each has its names, the subcommands that do so, and how
/// many operands it takes up to the program, such as an image and then the program itself.
const LAUNCHERS: &[(&[&str], &[&str], usize)] = &[
    (&["docker", "podman"], &["exec", "run"], 2),
    (&["poetry", "uv"], &["run"], 1),
    (&["npx", "uvx"], &[], 1),
];
/// A launcher has too many options to list. Any but these is taken to have a value, which errs on the side of refusing.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "--", "-d", "-i", "-it", "-q", "-t", "-ti", "-y", "--frozen", "--init", "--interactive", "--isolated", "--locked",
    "--no-project", "--no-sync", "--offline", "--quiet", "--read-only", "--rm", "--script", "--tty", "--yes",
    "--active", "--all-extras", "--all-groups", "--module", "--no-cache", "--no-dev",
];
/// After each of these words, the program that is named first runs a command.
const MARKERS: &[(&str, &[&str])] = &[
    ("find", &["-exec", "-execdir", "-ok", "-okdir"]),
    ("kubectl", &["--"]),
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

/// The index of the first program that is no wrapper, such as that of `tool` in `env A=1 timeout 5 tool`.
pub fn behind_wrappers(command: &[String]) -> usize {
    let mut index = 0;
    while let Some(name) = command.get(index)
        && let Some(&(_, mut operands, valued_options)) =
            WRAPPERS.iter().find(|one| is_one_of(name, &[one.0]))
    {
        index += 1;
        while let Some(word) = command.get(index) {
            if valued_options.contains(&word.as_str()) {
                index += 1;
            } else if !word.starts_with('-') && !is_assignment(word) {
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

/// The indexes of each program that the command runs, and of what a launcher is told about the place to run it in.
pub fn find(command: &[String]) -> Vec<usize> {
    let (mut found, mut starts) = (Vec::new(), vec![0]);
    while let Some(start) = starts.pop() {
        let index = start + behind_wrappers(&command[start..]);
        let Some(name) = command.get(index).filter(|_| !found.contains(&index)) else {
            continue;
        };
        found.push(index);
        let rest = index + 1..command.len();
        if let Some((_, markers)) = MARKERS.iter().find(|one| is_one_of(name, &[one.0])) {
            starts.extend(rest.filter(|at| markers.contains(&&*command[at - 1])));
        } else if let Some((_, subcommands, operands)) =
            LAUNCHERS.iter().find(|one| is_one_of(name, one.0))
        {
            let is_subcommand =
                |at: &usize| subcommands.is_empty() || subcommands.contains(&&*command[*at]);
            if let Some(before) = (index..command.len()).find(is_subcommand) {
                starts.extend(launched(command, before + 1, *operands, &mut found));
            }
        }
    }
    found
}

/// The index of a launcher's program. Its own arguments begin at `start`, and are added to `found`, but for variables.
fn launched(
    command: &[String],
    start: usize,
    mut operands: usize,
    found: &mut Vec<usize>,
) -> Option<usize> {
    let (mut option, mut has_image, mut has_entrypoint) = (None, false, false);
    // uv's `-m` says that the program is a module. Docker's has a value.
    let takes_image = operands > 1;
    let is_switch = |word: &str| SWITCHES.contains(&word) || (word == "-m" && !takes_image);
    for (index, word) in command.iter().enumerate().skip(start) {
        let sets_variable = match option.take() {
            Some(option) => ["-e", "--env"].contains(&option) && is_assignment(word),
            // What follows an image is its command, or else the arguments of its entry point.
            None if has_image && (has_entrypoint || word.starts_with('-')) => return None,
            None if word.starts_with('-') => {
                has_entrypoint |= word.starts_with("--entrypoint");
                option = Some(&**word).filter(|word| !is_switch(word) && !word.contains('='));
                word.strip_prefix("--env=").is_some_and(is_assignment)
            }
            None if operands == 1 => return Some(index),
            None => {
                (operands, has_image) = (operands - 1, true);
                false
            }
        };
        found.extend((!sets_variable).then_some(index));
    }
    None
}

/// Whether `word` is `NAME=VALUE`, with no placeholder in the name.
fn is_assignment(word: &str) -> bool {
    word.split('{').next().unwrap_or_default().contains('=')
}

pub fn is_one_of(word: &str, names: &[&str]) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default();
    let name = name.to_str().unwrap_or_default();
    names.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}
