//! Starts a program with a chosen shim, mocks and variables, in a scratch folder of its own.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};
use tempfile::TempDir;

pub const SHIM: &str = "libdmabuf_shim.so";
pub const DLSYM_SHIM: &str = "libdmabuf_shim_dlsym.so";

/// Found from the running test, so that a copy of the tree works on another machine.
pub fn top() -> PathBuf {
    let test = env::current_exe().unwrap();
    test.ancestors()
        .find(|folder| folder.join("shim-tests").is_dir())
        .expect("the test is inside the checkout")
        .into()
}

fn folder(variable: &str, default: &str) -> PathBuf {
    top().join(env::var_os(variable).unwrap_or(default.into()))
}

/// A file under test. `TEST_PRODUCT` names another build's folder.
pub fn product(name: &str) -> PathBuf {
    let path = folder("TEST_PRODUCT", "target/release").join(name);
    assert!(path.exists(), "{path:?} is missing: run `make test-quick`");
    path
}

pub fn mock(name: &str) -> PathBuf {
    let path = folder("TEST_MOCKS", "target/mocks").join(name);
    assert!(path.exists(), "{path:?} is missing: run `make mocks`");
    path
}

pub fn in_guest() -> bool {
    env::var_os("MOCK_UDMABUF").is_some()
}

/// How many times longer than usual the searches and soaks run.
pub fn effort() -> u64 {
    env::var("TEST_EFFORT").map_or(1, |effort| effort.parse().expect("TEST_EFFORT is a number"))
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub trace: Vec<serde_json::Value>,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }
}

pub struct Launch {
    scratch: TempDir,
    preloads: Vec<PathBuf>,
    libraries: Vec<PathBuf>,
    variables: Vec<(String, OsString)>,
    pub limit: Duration,
}

impl Default for Launch {
    /// The shim, tracing, over mock GPUs and, outside the guest, mock verbs.
    fn default() -> Self {
        let launch = ["cuda", "rocm-7.0"]
            .into_iter()
            .fold(Self::bare(), Self::mocks)
            .preload([product(SHIM)]);
        if in_guest() { launch } else { launch.mocks("verbs") }
    }
}

impl Launch {
    /// The shim over mock verbs, on the real CUDA driver if `TEST_REAL_CUDA` is set.
    pub fn on_cuda() -> Self {
        let launch = Self::bare().preload([product(SHIM)]);
        match env::var_os("TEST_REAL_CUDA") {
            // Containers often find the driver through the library path.
            Some(folders) => {
                env::split_paths(&folders).fold(launch, Self::libraries).mocks("verbs")
            }
            None => launch.mocks("cuda").mocks("verbs"),
        }
    }

    /// No shim and no mocks.
    pub fn bare() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let (trace, stderr) = (scratch.path().join("trace"), scratch.path().join("stderr"));
        Self {
            scratch,
            preloads: Vec::new(),
            libraries: Vec::new(),
            variables: Vec::new(),
            limit: Duration::from_secs(300),
        }
        .env("DMABUF_SHIM_ALLOW_MIGRATION", "on")
        .env("DMABUF_SHIM_TRACE", trace)
        .env("TEST_STDERR", stderr)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn mode(self, mode: &str) -> Self {
        self.env("DMABUF_SHIM_MODE", mode)
    }

    /// Replaces the whole list.
    pub fn preload(mut self, libraries: impl IntoIterator<Item = PathBuf>) -> Self {
        self.preloads = libraries.into_iter().collect();
        self
    }

    pub fn without_shim(self) -> Self {
        self.preload([])
    }

    /// Puts a folder of `target/mocks` first on the library path.
    pub fn mocks(self, folder: &str) -> Self {
        self.libraries(mock(folder))
    }

    pub fn libraries(mut self, folder: PathBuf) -> Self {
        self.libraries.insert(0, folder);
        self
    }

    /// Replaces the host's `/sys`, `/boot` and the like with these files. Later ones win.
    pub fn host<'a>(mut self, files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let root = self.path("host");
        for (path, text) in files {
            let path = root.join(path.trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let _was_absent = fs::remove_file(&path);
            match text.strip_prefix("-> ") {
                Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
                None => fs::write(path, text).unwrap(),
            }
        }
        self.preloads.push(mock("libmock_host.so"));
        self.env("MOCK_HOST_ROOT", root)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Compiles `shim-tests/c/SOURCE.c` into the scratch folder.
    pub fn compile(&self, source: &str, output: &str, options: &[&str]) -> PathBuf {
        let (sources, output) = (top().join("shim-tests/c"), self.path(output));
        let mut compiler = Command::new(env::var_os("TEST_CC").unwrap_or("cc".into()));
        compiler.current_dir(&sources).args([
            "-O0",
            "-Wall",
            "-Werror",
            "-fPIC",
            "-D_GNU_SOURCE",
            &format!("{source}.c"),
            "-o",
        ]);
        compiler
            .arg(&output)
            .arg("-L")
            .arg(mock("verbs"))
            .args(options)
            .args(["-ldl", "-lpthread"]);
        assert!(
            compiler.env_remove("LD_LIBRARY_PATH").status().unwrap().success(),
            "compiling {source}.c"
        );
        output
    }

    pub fn compile_library(&self, source: &str, options: &[&str]) -> PathBuf {
        self.compile(source, &format!("lib{source}.so"), &[&["-shared"], options].concat())
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        // The loader splits LD_PRELOAD at spaces, which the checkout's path may hold.
        let links = self.preloads.iter().enumerate().map(|(index, library)| {
            let link = self.path(&format!("{index}-{}", library.file_name().unwrap().display()));
            let _was_absent = fs::remove_file(&link);
            std::os::unix::fs::symlink(library, &link).map(|()| link).unwrap()
        });
        let (preloads, libraries) =
            (env::join_paths(links).unwrap(), env::join_paths(&self.libraries).unwrap());
        // A runner starts programs under an emulator or another glibc, and must not be preloaded itself.
        let mut command =
            Command::new(env::var_os("TEST_RUNNER").unwrap_or(program.as_ref().into()));
        match env::var_os("TEST_RUNNER") {
            Some(_) => command
                .env("TARGET_PRELOAD", preloads)
                .env("TARGET_LIBRARIES", libraries)
                .arg(program),
            None => command.env("LD_PRELOAD", preloads).env("LD_LIBRARY_PATH", libraries),
        };
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("DMABUF_SHIM_")) {
            command.env_remove(name);
        }
        command
            .envs(self.variables.iter().cloned())
            .current_dir(self.scratch.path())
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Finished {
        let [stdout, stderr, trace] = ["stdout", "stderr", "trace"].map(|name| self.path(name));
        let _was_absent = fs::remove_file(&trace);
        let mut command = self.command(program);
        command
            .args(arguments)
            .stdout(fs::File::create(&stdout).unwrap())
            .stderr(fs::File::create(&stderr).unwrap());
        let (mut child, start) = (command.spawn().unwrap(), Instant::now());
        while child.try_wait().unwrap().is_none() && start.elapsed() < self.limit {
            std::thread::sleep(Duration::from_millis(2));
        }
        child.kill().unwrap();
        let (status, text) = (child.wait().unwrap(), |path| {
            String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
        });
        Finished { status, stdout: text(&stdout), stderr: text(&stderr), trace: read_trace(&trace) }
    }
}

pub fn read_trace(path: &Path) -> Vec<serde_json::Value> {
    let lines = fs::read_to_string(path).unwrap_or_default();
    lines
        .lines()
        .map(|line| serde_json::from_str(line).expect("each trace line is whole"))
        .collect()
}
