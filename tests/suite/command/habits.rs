//! What people expect of any command.

use super::{Ended, Folder, TRAINING};

const WRONG: &str = "graphc 1\ninput x: f32[2]\noutput y = rleu(x)\n";

#[test]
fn every_command_has_help_with_an_example() {
    let folder = Folder::new("");
    let help = folder.output("--help");
    assert!(help.contains("Examples:") && !help.contains("pack"), "{help}");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(names.contains(&"run"), "{help}");
    for name in names.into_iter().filter(|name| *name != "help") {
        let help = folder.output(&format!("{name} --help"));
        assert!(help.contains("Example") && help.contains(&format!("  graphc {name} ")), "{help}");
    }
}

#[test]
fn it_has_a_version_and_completions() {
    let folder = Folder::new("");
    assert_eq!(folder.output("--version"), concat!("graphc ", env!("CARGO_PKG_VERSION"), "\n"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(folder.output(&format!("completions {shell}")).contains("stop-at-nan"), "{shell}");
    }
}

#[test]
fn a_dash_is_standard_input() {
    let folder = Folder::new(TRAINING);
    assert_eq!(
        Ended::of(&mut folder.command("run -"), TRAINING).out,
        folder.output("run step.gir")
    );
    Ended::of(&mut folder.command("check -"), WRONG).expect(1, "<stdin>:3");
}

#[test]
fn colour_shows_only_where_it_is_wanted() {
    let folder = Folder::new(WRONG);
    let is_coloured = |variables: &[&str]| {
        let mut command = folder.command("check step.gir");
        Ended::of(command.envs(variables.iter().map(|name| (name, "1"))), "").err.contains('\x1b')
    };
    assert!(!is_coloured(&[]));
    assert!(is_coloured(&["CLICOLOR_FORCE"]));
    assert!(!is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let folder = Folder::new(TRAINING);
    for arguments in
        ["dump step.gir", "run step.gir", "plan step.gir --json", "completions bash", "--help"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = Ended::of(folder.command(arguments).stdout(writer), "");
        assert_eq!((ended.status, &*ended.err), (Some(0), ""), "{arguments}");
    }
}

#[test]
fn a_misspelt_name_gets_a_suggestion() {
    let folder = Folder::new(WRONG);
    folder.run("chekc step.gir").expect(2, "'check'");
    folder.run("run step.gir --stesp 3").expect(2, "'--steps'");
    folder.run("check step.gir").expect(1, "`relu`");
    folder.run("explain freed-grpah").expect(2, "did you mean `freed-graph`");
}

#[test]
fn a_failure_under_json_is_one_json_object() {
    let folder = Folder::new(WRONG);
    for command in ["check", "run", "plan", "bench"] {
        let ended = folder.run(&format!("{command} step.gir --json")).expect(1, "");
        let printed: serde_json::Value = serde_json::from_str(&ended.out).unwrap();
        assert_eq!(printed["diagnostics"][0]["line"], 3, "{command}");
    }
    let ended = folder.run("plan absent.gir --json").expect(2, "cannot read absent.gir");
    assert!(serde_json::from_str::<serde_json::Value>(&ended.out).unwrap()["error"].is_string());
}

#[test]
fn errors_that_reach_the_limit_say_that_there_may_be_more() {
    for (errors, says_so) in [(99, false), (150, true)] {
        let folder = Folder::new(format!("graphc 1\n{}", "x = (\n".repeat(errors)));
        for command in ["check", "fmt"] {
            let said = folder.run(&format!("{command} step.gir")).expect(1, "").err;
            assert_eq!(said.contains("after 100 errors; there may be more"), says_so, "{command}");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_python_script_is_handed_to_the_package_or_told_how_to_get_it() {
    let folder = Folder::new("");
    let check = "PATH=\"$PWD\" \"$0\" check --deny warnings train.py --data x.gir";
    folder.shell(check).expect(2, "pip install");

    // It stands for a Python that has the package.
    folder.write("python3", "#!/bin/sh\n[ \"$1\" = -c ] || { echo \"$@\"; exit 7; }\n");
    let ended = folder.shell(&format!("chmod +x python3; {check}")).expect(7, "");
    assert_eq!(ended.out, "-m graphc check --deny warnings train.py --data x.gir\n");
}
