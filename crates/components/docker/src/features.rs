//! What a Docker engine can do. No I/O.

use bollard::ClientVersion;
use bollard::models::SystemInfo;

#[derive(Clone, Debug, Default)]
pub(crate) struct Features {
    pub(crate) seccomp: bool,
    /// The engine's default seccomp profile is not `unconfined`.
    pub(crate) default_seccomp: bool,
    pub(crate) app_armor: bool,
    pub(crate) se_linux: bool,
    pub(crate) recursive_read_only: bool,
    pub(crate) runtimes: Vec<String>,
    /// It has the `local` logging driver.
    pub(crate) local_logs: bool,
    /// Before Docker 23, that driver drops the end of a line that takes several records.
    pub(crate) drops_line_ends: bool,
}

impl Features {
    pub(crate) fn new(info: SystemInfo, api: &ClientVersion) -> Self {
        // Each is like `name=seccomp,profile=default`.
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
                .is_some_and(|all| all.iter().any(|it| it == "local")),
            drops_line_ends: api < (1, 42),
        }
    }
}
