//! The controllers' flags.

use ipnet::Ipv4Net;

use crate::load_balancer::DEFAULT_RANGE;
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
    #[arg(long, value_name = "CIDR", default_value_t = DEFAULT_RANGE)]
    pub load_balancer_range: Ipv4Net,
    /// How many finished pods are kept; 0 keeps all
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TERMINATED_POD_GC_THRESHOLD)]
    pub terminated_pod_gc_threshold: usize,
    #[command(flatten)]
    pub autoscaler: AutoscalerSettings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            controllers: vec!["*".to_owned()],
            load_balancer_range: DEFAULT_RANGE,
            terminated_pod_gc_threshold: DEFAULT_TERMINATED_POD_GC_THRESHOLD,
            autoscaler: coracle_flags::defaults(),
        }
    }
}

impl Config {
    /// Returns whether the controller with this full name is enabled. The first entry of the list that names it
    /// decides.
    pub fn runs(&self, name: &str) -> bool {
        let named = self.controllers.iter().find(|choice| full_name(choice) == Some(name));
        named.map_or_else(|| self.controllers.iter().any(|choice| choice == "*"), |choice| !choice.starts_with('-'))
    }

    /// Disables a controller. If it was enabled, returns a config that runs only that controller.
    pub fn split_off(&mut self, name: &str) -> Option<Self> {
        let alone = self.runs(name).then(|| Self { controllers: vec![name.to_owned()], ..self.clone() });
        self.controllers.insert(0, format!("-{name}"));
        alone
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
        let alone = rest.split_off(name).unwrap();
        let runs = |config: &Config| [name, "deployment-controller"].map(|each| config.runs(each));
        assert_eq!([runs(&alone), runs(&rest)], [[true, false], [false, true]]);
        assert!(rest.split_off(name).is_none());
    }

    #[test]
    fn a_misspelt_name_is_refused_with_the_right_ones() {
        let error = parse("*,-deploymint").unwrap_err().to_string();
        assert!(error.contains("deploymint") && error.contains("deployment-controller"), "{error}");
    }
}
