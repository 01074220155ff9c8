//! What a Docker engine can do, read from its `info` and its API version. It does no I/O.

use bollard::ClientVersion;
use bollard::models::SystemInfo;

/// The features of one engine that decide which pods it can run.
#[derive(Clone, Debug, Default)]
pub(crate) struct EngineFeatures {
    pub(crate) seccomp: bool,
    /// Whether the engine's default seccomp profile is not `unconfined`.
    pub(crate) default_seccomp: bool,
    pub(crate) app_armor: bool,
    pub(crate) se_linux: bool,
    pub(crate) recursive_read_only: bool,
    /// The names of the OCI runtimes, which a RuntimeClass can name as its handler.
    pub(crate) runtimes: Vec<String>,
    /// Whether the engine has the `local` logging driver.
    pub(crate) local_logs: bool,
    /// Whether that driver drops the newline of a line that takes several records, as it does before Docker 23.
    pub(crate) drops_line_ends: bool,
}

impl EngineFeatures {
    pub(crate) fn new(info: SystemInfo, api: &ClientVersion) -> Self {
        // Each option looks like `name=seccomp,profile=default`.
        let options = info.security_options.unwrap_or_default();
        let option = |name| options.iter().find(|option| option.split(',').next() == Some(name));
        let seccomp = option("name=seccomp");
        let api = (api.major_version, api.minor_version);
        let mut runtimes: Vec<_> = info.runtimes.unwrap_or_default().into_keys().collect();
        runtimes.sort();
        Self {
            seccomp: seccomp.is_some(),
            default_seccomp: seccomp.is_some_and(|option| !option.ends_with("profile=unconfined")),
            app_armor: option("name=apparmor").is_some(),
            se_linux: option("name=selinux").is_some(),
            recursive_read_only: api >= (1, 44),
            runtimes,
            local_logs: info
                .plugins
                .and_then(|plugins| plugins.log)
                .is_some_and(|drivers| drivers.iter().any(|driver| driver == "local")),
            drops_line_ends: api < (1, 42),
        }
    }
}
