//! The controllers' flags.

use std::time::Duration;

use coracle_objects::IpRanges;

use crate::load_balancer::DEFAULT_RANGES;
use crate::setup::AutoscalerSettings;
use crate::table::CONTROLLERS;

const DEFAULT_TERMINATED_POD_GC_THRESHOLD: usize = 12_500;

/// The controllers' settings.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Controllers", about = None, long_about = None)]
#[group(id = "controller-flags")]
pub struct Config {
    /// Which controllers run: `*` is all, `NAME` turns one on, `-NAME` turns one off
    #[arg(long, value_name = "LIST", default_value = "*", value_delimiter = ',', value_parser = parse_choice)]
    #[arg(allow_hyphen_values = true, long_help = long_help())]
    pub controllers: Vec<String>,
    /// Where the simulated addresses of LoadBalancer Services come from
    #[arg(long, value_name = "CIDR[,CIDR]", default_value = DEFAULT_RANGES)]
    pub load_balancer_range: IpRanges,
    /// The longest lifetime of a certificate that is issued for a CertificateSigningRequest
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = coracle_flags::period)]
    pub cluster_signing_duration: Duration,
    /// How many finished pods are kept; 0 keeps all
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TERMINATED_POD_GC_THRESHOLD)]
    pub terminated_pod_gc_threshold: usize,
    #[command(flatten)]
    pub autoscaler: AutoscalerSettings,
}

impl Default for Config {
    fn default() -> Self {
        coracle_flags::defaults()
    }
}

impl Config {
    /// Returns whether the controller with this full name is enabled. The first entry of the list that names it
    /// decides.
    pub fn runs(&self, name: &str) -> bool {
        let named = self.controllers.iter().find(|choice| full_name(choice) == Some(name));
        named.map_or_else(|| self.controllers.iter().any(|choice| choice == "*"), |choice| !choice.starts_with('-'))
    }

    /// Disables these controllers. Returns a config that runs only those of them that were enabled, if any was.
    pub fn split_off(&mut self, names: &[&str]) -> Option<Self> {
        let controllers: Vec<_> = names.iter().filter(|name| self.runs(name)).map(ToString::to_string).collect();
        self.controllers.splice(..0, names.iter().map(|name| format!("-{name}")));
        (!controllers.is_empty()).then(|| Self { controllers, ..self.clone() })
    }
}

fn full_name(choice: &str) -> Option<&'static str> {
    let name = choice.strip_prefix('-').unwrap_or(choice);
    CONTROLLERS.iter().find(|each| each.name == name || each.short_name == name).map(|each| each.name)
}

fn controller_names() -> Vec<&'static str> {
    CONTROLLERS.iter().map(|each| each.name).collect()
}

fn parse_choice(text: &str) -> Result<String, String> {
    if text.is_empty() || text == "*" || full_name(text).is_some() {
        return Ok(text.to_owned());
    }
    Err(format!("no controller has this name; there are {}", controller_names().join(", ")))
}

fn long_help() -> String {
    format!(
        "Which controllers run, separated by commas: `*` is all, `NAME` turns one on, `-NAME` turns one off. \
         For all but one, write '*,-job-controller'.\n\nThe names:\n  {}",
        controller_names().join("\n  ")
    )
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        config: Config,
    }

    fn parse(list: &str) -> Result<Config, clap::Error> {
        Flags::try_parse_from(["test", "--controllers", list]).map(|flags| flags.config)
    }

    #[test]
    fn the_first_choice_that_names_a_controller_decides() {
        for (list, runs) in [
            ("*", true),
            ("", false),
            ("deployment-controller", true),
            ("deployment", true),
            ("garbagecollector", false),
            ("*,-deployment-controller", false),
            ("-deployment,*", false),
            ("deployment,-deployment", true),
            ("*,-replicaset", true),
        ] {
            assert_eq!(parse(list).unwrap().runs("deployment-controller"), runs, "{list}");
        }
    }

    #[test]
    fn a_controller_that_is_split_off_runs_once_if_it_was_on() {
        let mut rest = parse("job,deployment").unwrap();
        let name = "job-controller";
        let alone = rest.split_off(&[name]).unwrap();
        let runs = |config: &Config| [name, "deployment-controller"].map(|each| config.runs(each));
        assert_eq!([runs(&alone), runs(&rest)], [[true, false], [false, true]]);
        assert!(rest.split_off(&[name]).is_none());
    }

    #[test]
    fn a_misspelt_name_is_refused_with_the_right_ones() {
        let error = parse("*,-deploymint").unwrap_err().to_string();
        assert!(error.contains("deploymint") && error.contains("deployment-controller"), "{error}");
    }
}
