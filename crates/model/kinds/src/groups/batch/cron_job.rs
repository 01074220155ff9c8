//! The kind CronJob.

use coracle_api::cron::{Schedule, TimeZone, time_zone};
use coracle_json::Value;

use super::job;
use crate::column::{self, AGE, NAME, age_of, count, field, field_or, text, timed};
use crate::groups::apps::workload::{CONTAINERS, IMAGES};
use crate::groups::core::pod;
use crate::row::{MetadataChecks, Row, STATUS};
use crate::validation::Cursor;
use crate::{ValueExt, Write};

const POD_SPEC: &str = "spec.jobTemplate.spec.template.spec";

pub(super) const ROW: Row = Row {
    name: "CronJob",
    plural: "cronjobs",
    short_names: &["cj"],
    categories: &["all"],
    subresources: &[STATUS],
    defaults: &[("CronJobSpec", set_defaults)],
    generation: &["spec"],
    keep_extensions: |cron, old| pod::keep_extensions(cron, old, POD_SPEC),
    metadata_checks: MetadataChecks::UPDATE,
    subresource_metadata_checks: |_| MetadataChecks::NONE,
    validate,
    warn: |cron, write| job::warn(cron, "spec.jobTemplate.spec", write),
    columns: &[
        NAME,
        field("Schedule", "When it runs.", "spec.schedule"),
        field_or("Timezone", "The time zone of the schedule.", "spec.timeZone", "<none>"),
        text("Suspend", "Whether it is paused.", |cron| {
            if cron.flag("spec.suspend") { "True" } else { "False" }.into()
        })
        .typed("boolean"),
        count("Active", "How many of its jobs are running.", "status.active"),
        timed("Last Schedule", "How long ago it last started a job.", |cron, now| {
            if cron.has("status.lastScheduleTime") {
                age_of(cron, "status.lastScheduleTime", now)
            } else {
                "<none>".into()
            }
        }),
        AGE,
        CONTAINERS,
        IMAGES,
        text("Selector", "Which pods are its jobs' own.", |cron| {
            column::selector(cron.at("spec.jobTemplate.spec.selector"))
        })
        .wide(),
    ],
    ..Row::NAMESPACED
};

fn set_defaults(spec: &mut Value) {
    spec.set_default("concurrencyPolicy", "Allow");
    spec.set_default("suspend", false);
    spec.set_default("successfulJobsHistoryLimit", 3);
    spec.set_default("failedJobsHistoryLimit", 1);
}

fn validate(cron: Cursor, write: Write) {
    let name = cron.field("metadata.name");
    let spec = cron.field("spec");
    // A Job's name is the CronJob's name plus eleven characters, and must fit in a label value.
    name.invalid_if(write.old.is_none() && name.len() > 52, "must be no more than 52 characters");
    if let Some(schedule) = spec.field("schedule").required() {
        schedule.check_syntax(|text| Schedule::parse(text, TimeZone::UTC).err().into_iter().collect());
        schedule.invalid_if(
            schedule.text().contains("TZ"),
            "cannot use TZ or CRON_TZ in schedule, use timeZone field instead",
        );
    }
    spec.if_set("timeZone", |zone| zone.check_syntax(|name| time_zone(name).err().into_iter().collect()));
    spec.field("concurrencyPolicy").one_of(&["Allow", "Forbid", "Replace"]);
    for field in ["startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit"] {
        spec.field(field).non_negative();
    }
    let template = spec.field("jobTemplate.spec");
    job::spec::validate(template);
    template.if_set("selector", |selector| selector.invalid("`selector` will be auto-generated"));
    if template.value.flag("manualSelector") {
        template.field("manualSelector").unsupported(&["nil", "false"]);
    }
}
