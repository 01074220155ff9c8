//! Fuzzes CustomResourceDefinitions, with their schemas, rules and JSONPaths. The input is a list of a CRD's version and
//! a custom resource. A CRD that is accepted must be served and published, whatever is then written to it.
#![no_main]

use coracle_api::{Profile, Time};
use coracle_custom::{Definition, compute_status, definition_kind};
use coracle_fuzz::{create_and_update, json_and_choices};
use coracle_json::json;
use coracle_kinds::Kind;
use coracle_openapi::{group_version_v3, v2, v2_protobuf};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((sent, mut choices)) = json_and_choices(input) else { return };
    let profile = Profile::default();
    let names = json!({"plural": "widgets", "kind": "Widget"});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": names, "versions": [sent[0]]});
    let crd = json!({"metadata": {"name": "widgets.example.com"}, "spec": spec});
    let Some(mut crd) = create_and_update(&definition_kind(profile), profile, &crd, &mut choices) else { return };
    crd["status"] = compute_status(&crd, &[], Time::default());
    let definition = Definition::new(&crd, profile).expect("an accepted CRD can be served");
    create_and_update(&definition.stored_kind(), profile, &sent[1], &mut choices);

    // Each document also describes the built-in types that every kind uses, which takes most of the time.
    if choices.below(16) == 1 {
        let schema = |kind: &Kind| definition.openapi_schema(&kind.resource.version);
        group_version_v3(profile.version(), definition.all_kinds(), &schema);
        v2_protobuf(&v2(profile.version(), definition.all_kinds(), &schema));
    }
});
