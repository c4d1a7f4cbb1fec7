//! Starts a program with a chosen shim, mocks and variables, in a scratch folder of its own.

use crate::{SHIM, emulator, in_guest, mock, planted_shim, product, top};
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};
use tempfile::TempDir;

/// A host on which amdgpu leaves an exported buffer in VRAM, whatever this machine's kernel is.
const HEALTHY_HOST: [(&str, &str); 2] = [
    ("/proc/sys/kernel/osrelease", "7.1.0\n"),
    ("/boot/config-7.1.0", "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y\n"),
];

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// `None` if the launch had no trace, or left it in its file.
    pub trace: Option<Vec<serde_json::Value>>,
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
    /// The mock host and the emulators, which are preloaded after all else.
    stand_ins: Vec<PathBuf>,
    libraries: Vec<PathBuf>,
    variables: Vec<(String, OsString)>,
    /// Another glibc's `ld.so`.
    pub(crate) loader: Option<PathBuf>,
    limit: Duration,
}

impl Default for Launch {
    /// The shim with none of its variables set, over the GPUs and, outside the guest, mock verbs.
    fn default() -> Self {
        let launch = Self::on_gpus();
        if in_guest() { launch } else { launch.mocks("verbs") }
    }
}

impl Launch {
    /// The shim over both vendors' GPUs, and this machine's own libibverbs.
    pub fn on_gpus() -> Self {
        let launch = Self::bare().preload([product(SHIM)]).mocks("cuda").default_rocm();
        match in_guest() {
            // Its kernel really lacks P2PDMA.
            true => launch.env("DMABUF_SHIM_ALLOW_MIGRATION", "on"),
            false => launch.host(HEALTHY_HOST),
        }
    }

    /// The shim over mock verbs, on the real CUDA driver if `TEST_REAL_CUDA` is set.
    pub fn on_cuda() -> Self {
        let launch = Self::bare().preload([product(SHIM)]);
        match env::var_os("TEST_REAL_CUDA") {
            // Containers often find the driver through the library path.
            Some(folders) => {
                let mut launch = env::split_paths(&folders).fold(launch, Self::libraries);
                // With no root of its own, the mock host only supplies the mock NIC's device.
                launch.stand_ins.push(mock("libmock_host.so"));
                launch.mocks("verbs")
            }
            None => launch.mocks("cuda").mocks("verbs").host([]),
        }
    }

    /// No shim and no mocks.
    pub fn bare() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let [stderr, cache] = ["stderr", "cache"].map(|name| scratch.path().join(name));
        Self {
            scratch,
            preloads: Vec::new(),
            stand_ins: Vec::new(),
            libraries: Vec::new(),
            variables: Vec::new(),
            loader: None,
            limit: Duration::from_secs(300),
        }
        .env("TEST_STDERR", stderr)
        .env("XDG_CACHE_HOME", cache)
    }

    /// How long the program may run before it counts as hung.
    pub fn within(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    pub fn traced(self) -> Self {
        let trace = self.path("trace");
        self.env("DMABUF_SHIM_TRACE", trace)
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

    /// Preloads, in place of the shim, the library that [`crate::spied_requests`] asks.
    pub fn spied_on(self) -> Self {
        self.preload([mock("libioctl_spy.so")])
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
        let library = mock("libmock_host.so");
        if !self.stand_ins.contains(&library) {
            self.stand_ins.push(library);
        }
        self.env("MOCK_HOST_ROOT", root)
    }

    /// Puts an emulated kernel driver under the real libraries: `amdgpu` or `uverbs`.
    pub fn emulate(mut self, driver: &str) -> Self {
        // Ahead of the mock host, which would hide its part of sysfs.
        let library = emulator(&format!("lib{driver}.so"));
        if !self.stand_ins.contains(&library) {
            self.stand_ins.insert(0, library);
        }
        self.env(
            &format!("EMULATED_{}", driver.to_uppercase()),
            emulator(&format!("trees/{driver}")),
        )
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// A copy of the command, whose shim drops the offset.
    pub fn command_beside_planted_shim(&self) -> PathBuf {
        for name in ["dmabuf-shim", "dmabuf-shim-loopback"] {
            install_program(&product(name), &self.path(name));
        }
        fs::copy(planted_shim(), self.path(SHIM)).unwrap();
        self.path("dmabuf-shim")
    }

    /// Compiles `shim-tests/fixtures/programs/SOURCE.c` into the scratch folder.
    pub fn compile(&self, source: &str, output: &str, options: &[&str]) -> PathBuf {
        let sources = top().join("shim-tests/fixtures/programs");
        let output = self.path(output);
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
        let links =
            self.preloads.iter().chain(&self.stand_ins).enumerate().map(|(index, library)| {
                let link =
                    self.path(&format!("{index}-{}", library.file_name().unwrap().display()));
                let _was_absent = fs::remove_file(&link);
                std::os::unix::fs::symlink(library, &link).map(|()| link).unwrap()
            });
        let preloads = env::join_paths(links).unwrap();
        let libraries = env::join_paths(&self.libraries).unwrap();
        // A runner starts programs under an emulator or another glibc, and must not be preloaded itself.
        let runner = env::var_os("TEST_RUNNER");
        let starter = runner.as_deref().or(self.loader.as_deref().map(Path::as_os_str));
        let mut command = Command::new(starter.unwrap_or(program.as_ref()));
        if starter.is_some() {
            command.arg(program);
        }
        match runner {
            Some(_) => command.env("TARGET_PRELOAD", preloads).env("TARGET_LIBRARIES", libraries),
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

    /// Fails the test if the program hangs.
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Finished {
        let finished = self.run_leaving_the_trace(program, arguments);
        Finished { trace: self.trace_lines().map(Vec::from_iter), ..finished }
    }

    /// A trace that is too long to hold is left in its file, for [`Self::trace_lines`].
    pub fn run_leaving_the_trace(
        &self,
        program: impl AsRef<OsStr>,
        arguments: &[&str],
    ) -> Finished {
        let [stdout, stderr, trace] = ["stdout", "stderr", "trace"].map(|name| self.path(name));
        let _was_absent = fs::remove_file(trace);
        let mut command = self.command(program);
        command
            .args(arguments)
            .stdout(fs::File::create(&stdout).unwrap())
            .stderr(fs::File::create(&stderr).unwrap());
        let mut child = command.spawn().unwrap();
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() && start.elapsed() < self.limit {
            std::thread::sleep(Duration::from_millis(2));
        }
        let has_hung = child.try_wait().unwrap().is_none();
        child.kill().unwrap();
        let status = child.wait().unwrap();
        let [stdout, stderr] = [stdout, stderr]
            .map(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned());
        assert!(
            !has_hung,
            "the program hung, and was stopped after {:?}:\n{stdout}{stderr}",
            self.limit
        );
        Finished { status, stdout, stderr, trace: None }
    }

    /// Reads the last run's trace, if the launch had one.
    pub fn trace_lines(&self) -> Option<impl Iterator<Item = serde_json::Value>> {
        let trace = self.path("trace");
        let is_traced = trace.exists() || self.variables.iter().any(|(_, value)| *value == trace);
        is_traced.then(|| parse_lines(&trace))
    }
}

/// Copies a file that will be run, and makes the copy executable.
///
/// Another process does the writing. A file that this one had open for writing would stay open in
/// any child that another test forks meanwhile, and running it would then fail with ETXTBSY.
pub fn install_program(program: &Path, copy: &Path) {
    let status = Command::new("install").args([program, copy]).status().unwrap();
    assert!(status.success(), "installing {program:?} as {copy:?}");
}

pub fn read_trace(path: &Path) -> Vec<serde_json::Value> {
    parse_lines(path).collect()
}

/// A program that registers nothing leaves no file, which counts as an empty one.
fn parse_lines(path: &Path) -> impl Iterator<Item = serde_json::Value> + use<> {
    let lines = fs::File::open(path).into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map(|line| serde_json::from_str(&line.unwrap()).expect("each trace line is whole"))
}
