//! Runs a program on a chosen runtime and back end, in a clean environment and with a time limit.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fmt, thread};

use crate::{Backend, Runtime, build_simulated_drivers, paths};

const SIGABRT: i32 = 6;

/// The major versions of libomp that `scripts/setup` installs.
pub const LIBOMP_VERSIONS: [u32; 8] = [16, 17, 18, 19, 20, 21, 22, 23];

/// Defaults: offramp through soname links, the CPU device, libomp 22, mandatory offload and a 60 s timeout.
#[derive(Clone, Debug)]
pub struct Run {
    program: PathBuf,
    arguments: Vec<OsString>,
    runtime: Option<Runtime>,
    backend: Backend,
    libomp_version: u32,
    variables: BTreeMap<String, OsString>,
    wrapper: Vec<OsString>,
    timeout: Duration,
}

impl Run {
    pub fn new(program: impl AsRef<Path>) -> Self {
        let run = Self {
            program: program.as_ref().into(),
            arguments: Vec::new(),
            runtime: Some(Runtime::Offramp),
            backend: Backend::Cpu,
            libomp_version: 22,
            variables: BTreeMap::new(),
            wrapper: Vec::new(),
            timeout: Duration::from_secs(60),
        };
        // Idle libomp threads would otherwise spin and starve concurrent tests.
        let run = run.env("KMP_BLOCKTIME", "0");
        // libomp would otherwise limit the total thread count of all teams to the core count.
        run.env("KMP_TEAMS_THREAD_LIMIT", "1024").env("OMP_TARGET_OFFLOAD", "mandatory")
    }

    pub fn runtime(mut self, runtime: Runtime) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Omits the soname links from `LD_LIBRARY_PATH`, so that the loader's normal search finds `libomptarget`.
    pub fn without_soname_links(mut self) -> Self {
        self.runtime = None;
        self
    }

    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Selects the host OpenMP runtime: one of [`LIBOMP_VERSIONS`]. It must be at least as new as the routines that the
    /// program's compiler calls.
    pub fn libomp(mut self, major: u32) -> Self {
        self.libomp_version = major;
        self
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().into());
        self
    }

    pub fn args(self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    /// Sets an environment variable. A value for `LD_LIBRARY_PATH` is prepended to the harness's directories.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    /// Runs the program under a command such as `valgrind`.
    pub fn wrapper(mut self, wrapper: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.wrapper = wrapper.into_iter().map(|argument| argument.as_ref().into()).collect();
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs the program, and panics with its output unless the exit status is 0.
    #[track_caller]
    pub fn expect_success(&self) -> Outcome {
        let outcome = self.capture_output();
        assert!(outcome.is_success(), "{outcome}");
        outcome
    }

    /// Runs the program and returns its exit status and output without checking them.
    pub fn capture_output(&self) -> Outcome {
        let mut command = self.make_command();
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (group, timeout) = (child.id(), self.timeout);

        let (finished_sender, finished_receiver) = mpsc::channel::<()>();
        let watchdog = thread::spawn(move || {
            let timed_out = finished_receiver.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Timeout);
            if timed_out {
                kill_process_group(group);
            }
            timed_out
        });
        let stderr = thread::spawn(|| read_text(stderr));
        let (stdout, stderr, status) = (read_text(stdout), stderr.join().unwrap(), child.wait().unwrap());
        drop(finished_sender);
        Outcome { status, timed_out: watchdog.join().unwrap(), stdout, stderr, command: format!("{command:?}") }
    }

    fn make_command(&self) -> Command {
        let mut argv = self.wrapper.iter().map(OsString::as_os_str).chain([self.program.as_os_str()]);
        let mut command = Command::new(argv.next().unwrap());
        command.args(argv).args(&self.arguments).env_clear();
        command.envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME" || name == "OFFRAMP_TOOLS"));
        command.envs(&self.variables).env("LD_LIBRARY_PATH", self.make_library_path());
        command
    }

    fn make_library_path(&self) -> OsString {
        let directories = (self.variables.get("LD_LIBRARY_PATH").into_iter().flat_map(env::split_paths))
            .chain(self.runtime.map(Runtime::create_soname_links))
            .chain((self.backend != Backend::Cpu).then(|| build_simulated_drivers().into()))
            .chain([paths::get_libomp_directory(self.libomp_version)]);
        env::join_paths(directories).unwrap()
    }
}

/// Kills the process group of `leader`, since a forked child would keep the pipes open.
fn kill_process_group(leader: u32) {
    Command::new("bash").arg("-c").arg(format!("kill -KILL -- -{leader}")).output().unwrap();
}

fn read_text(mut pipe: impl Read) -> String {
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A program's exit status and output. `Display` includes the command line, for reproducing a failure.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub timed_out: bool,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        self.status.success() && !self.timed_out
    }

    pub fn is_aborted(&self) -> bool {
        self.status.signal() == Some(SIGABRT)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let termination = if self.timed_out { "timed out".into() } else { self.status.to_string() };
        write!(f, "{}\n{termination}\n--- stdout\n{}--- stderr\n{}", self.command, self.stdout, self.stderr)
    }
}
