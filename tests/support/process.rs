//! Runs the binary and watches its output.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use super::{PATIENCE, Scratch, within};

/// A running program. Dropping it kills it, and shows its log if the test is failing.
pub struct Process {
    child: Child,
    scratch: Scratch,
}

#[derive(Debug)]
pub struct Finished {
    /// `None` after death by a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub log: String,
}

/// The binary with its arguments, logging at the default level.
pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mailbridge"));
    command.args(arguments).env_remove("RUST_LOG").stdin(Stdio::null());
    command
}

/// Runs the binary to its end.
#[track_caller]
pub fn mailbridge(arguments: &[&str]) -> Finished {
    Process::spawn(&mut command(arguments)).finish()
}

/// `mailbridge run --once` on this configuration.
#[track_caller]
pub fn run_once(config: &str) -> Finished {
    Process::with_config(&mut command(&["run", "--once"]), config).finish()
}

impl Process {
    /// `mailbridge run` on this configuration.
    pub fn run(config: &str) -> Self {
        Self::with_config(&mut command(&["run"]), config)
    }

    /// The same, once its first bridge holds its connections.
    #[track_caller]
    pub fn started(config: &str) -> Self {
        let process = Self::run(config);
        process.wait_for_log("started");
        process
    }

    /// Adds the path of a file with this configuration to the command's arguments.
    pub fn with_config(command: &mut Command, config: &str) -> Self {
        let scratch = Scratch::new();
        command.arg(scratch.write("mailbridge.xml", config));
        Self::spawn_in(command, scratch)
    }

    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_in(command, Scratch::new())
    }

    fn spawn_in(command: &mut Command, scratch: Scratch) -> Self {
        let file = |name| File::create(scratch.path().join(name)).unwrap();
        let child = command.stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Self { child, scratch }
    }

    /// The configuration's path, for `status` and the like, or to be overwritten before a reload.
    pub fn config_path(&self) -> String {
        self.scratch.path().join("mailbridge.xml").to_str().unwrap().to_owned()
    }

    pub fn log(&self) -> String {
        self.output("stderr")
    }

    pub fn stdout(&self) -> String {
        self.output("stdout")
    }

    fn output(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path().join(name)).unwrap()).into_owned()
    }

    /// Gives the first line of the log that holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_logs(text, 1).remove(0)
    }

    #[track_caller]
    pub fn wait_for_logs(&self, text: &str, count: usize) -> Vec<String> {
        let mut lines = Vec::new();
        within(PATIENCE, || {
            let ended = self.proc_status("State").starts_with('Z');
            lines = self.log().lines().filter(|line| line.contains(text)).map(str::to_owned).collect();
            ended || lines.len() >= count
        });
        assert!(lines.len() >= count, "the log has {} of {count} lines with {text:?}", lines.len());
        lines
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// The most memory that has been resident at once.
    pub fn peak_bytes(&self) -> usize {
        self.proc_status("VmHWM").trim_end_matches(" kB").parse::<usize>().expect("the process has ended") * 1024
    }

    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        Duration::from_millis(user_and_system.map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum())
    }

    fn proc_status(&self, field: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap_or_default();
        status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or("").trim().to_owned()
    }

    /// Sends a signal by its name, such as `HUP`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends SIGTERM, expects exit status 0 and gives the log.
    #[track_caller]
    pub fn stop(self) -> String {
        self.signal("TERM");
        self.finish().success().log
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        assert!(within(PATIENCE, || !self.is_running()), "the process did not end");
        Finished { code: self.child.wait().unwrap().code(), stdout: self.stdout(), log: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(60);
            eprintln!("--- the end of the log:\n{}", log.lines().skip(skipped).collect::<Vec<_>>().join("\n"));
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.log);
        self
    }
}
