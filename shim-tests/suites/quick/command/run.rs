//! `dmabuf-shim run` and `dmabuf-shim path`.

use crate::{json, node, shim};
use shim_tests::*;
use std::fs;
use std::os::unix::process::ExitStatusExt;

#[test]
fn the_command_gets_the_shim_and_its_settings() {
    let launch = node(Vendor::Cuda);
    let program = launch.compile("register", "register", &[]).display().to_string();
    assert!(!launch.run(&program, &[]).status.success());
    let script = format!("cd / && {program} && echo \"$DMABUF_SHIM_MODE\" \"$1\"");
    let finished = shim(
        &launch,
        &[
            "run",
            "--mode",
            " ALWAYS",
            "--trace",
            "trace",
            "--",
            "sh",
            "-c",
            &script,
            "sh",
            "--help; $HOME",
        ],
    )
    .ok();
    assert_eq!(
        (finished.stdout.as_str(), finished.trace.unwrap().len()),
        ("always --help; $HOME\n", 2)
    );
}

#[test]
fn signals_and_exit_status_are_the_commands_own() {
    let status = |command: &[&str]| shim(&Launch::bare(), &[&["run"], command].concat()).status;
    assert_eq!(status(&["sh", "-c", "exit 37"]).code(), Some(37));
    assert_eq!(status(&["sh", "-c", "kill -PIPE $$"]).signal(), Some(libc::SIGPIPE));
    assert_eq!(
        [status(&["no-such-command"]).code(), status(&["/dev/null"]).code()],
        [Some(127), Some(126)]
    );
}

#[test]
fn an_ignored_sigpipe_stays_ignored() {
    let script = "trap '' PIPE; exec \"$0\" run sh -c 'kill -PIPE $$; echo survived'";
    let finished =
        Launch::bare().run("sh", &["-c", script, product("dmabuf-shim").to_str().unwrap()]);
    assert_eq!(finished.ok().stdout, "survived\n");
}

#[test]
fn a_fifos_reader_gets_every_line() {
    let launch = node(Vendor::Cuda);
    let program = launch.compile("register", "register", &[]);
    // Opening it for writing waits until cat has it open.
    let script = "mkfifo fifo; cat fifo & exec 9>fifo; exec \"$0\" run --trace fifo sh -c 'exec 9>&-; sleep 0.3; \"$0\"; sleep 0.3' \"$1\"";
    let finished = launch.run(
        "bash",
        &["-c", script, product("dmabuf-shim").to_str().unwrap(), program.to_str().unwrap()],
    );
    assert_eq!(finished.ok().stdout.matches("\"route\":\"dmabuf\"").count(), 2);
}

#[test]
fn other_preloads_are_kept_and_the_shim_is_there_once() {
    let command = product("dmabuf-shim").display().to_string();
    let preloads = |options: &[&str]| -> Vec<String> {
        let launch = Launch::bare().env("LD_PRELOAD", " libm.so.6  libresolv.so.2:");
        let printed =
            shim(&launch, &[&["run"], options, &["--", "printenv", "LD_PRELOAD"]].concat())
                .ok()
                .stdout;
        printed.trim().split(':').map(|entry| entry.rsplit('/').next().unwrap().into()).collect()
    };
    assert_eq!(preloads(&[]), ["libm.so.6", "libresolv.so.2", SHIM]);
    for nested in [[&command, "run", "--hook-dlsym"], ["--hook-dlsym", &command, "run"]] {
        assert_eq!(preloads(&nested), ["libm.so.6", "libresolv.so.2", DLSYM_SHIM]);
    }
}

#[test]
fn an_installed_copy_works_from_a_path_with_spaces_and_names_a_missing_library() {
    let launch = node(Vendor::Cuda).traced();
    let [bin, lib] =
        ["my prefix/bin", "my prefix/lib/dmabuf-shim"].map(|folder| launch.path(folder));
    [&bin, &lib].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    install_program(&product("dmabuf-shim"), &bin.join("dmabuf-shim"));
    let program = launch.compile("register", "register", &[]);
    let run = || launch.run(bin.join("dmabuf-shim"), &["run", program.to_str().unwrap()]);
    assert!(run().stderr.contains("libdmabuf_shim.so is missing"));
    fs::copy(product(SHIM), lib.join(SHIM)).unwrap();
    assert_eq!(run().ok().trace.unwrap().len(), 2);

    // A launcher may set a library path of its own.
    let libraries = std::env::join_paths([mock("cuda"), mock("verbs")]).unwrap();
    let reset = format!("LD_LIBRARY_PATH={}", libraries.display());
    let relaunched =
        launch.run(bin.join("dmabuf-shim"), &["run", "env", &reset, program.to_str().unwrap()]);
    assert_eq!(relaunched.ok().trace.unwrap().len(), 2);
}

#[test]
fn path_prints_each_library() {
    let real = |name| product(name).canonicalize().unwrap().display().to_string();
    assert_eq!(shim(&Launch::bare(), &["path"]).ok().stdout, real(SHIM) + "\n");
    assert_eq!(json(&Launch::bare(), &["path", "--hook-dlsym"], 0)["path"], real(DLSYM_SHIM));
}

#[test]
fn ld_preload_is_left_alone_only_if_this_very_library_is_enabled() {
    let launch = Launch::bare().host([("/etc/ld.so.preload", &*format!("libm.so.6\n./{SHIM}\n"))]);
    let preloads_and_warns = |options: &[&str]| {
        let finished =
            shim(&launch, &[&["run"], options, &["printenv", "LD_PRELOAD"]].concat()).ok();
        (finished.stdout.contains("libdmabuf_shim"), finished.stderr.contains("differs"))
    };
    let mut library = fs::read(product(SHIM)).unwrap();
    fs::write(launch.path(SHIM), &library).unwrap();
    assert_eq!(preloads_and_warns(&[]), (false, false));
    assert_eq!(preloads_and_warns(&["--hook-dlsym"]), (true, true));
    *library.last_mut().unwrap() ^= 1;
    fs::write(launch.path(SHIM), &library).unwrap();
    assert_eq!(preloads_and_warns(&[]), (true, true));
}

#[test]
fn the_mode_takes_the_variables_spellings() {
    for (spelling, mode) in [("Yes", "auto"), ("true", "auto"), (" no", "off"), ("FALSE", "off")] {
        let arguments = ["run", "--mode", spelling, "printenv", "DMABUF_SHIM_MODE"];
        assert_eq!(shim(&Launch::bare(), &arguments).ok().stdout.trim(), mode);
    }
}
