//! Tests that compile and evaluate whole expressions.

use coracle_json::{Value as Json, json};

use crate::{AccessCheck, Bindings, Budget, Decision, Environment, EvalError, Program, Shape};

fn environment() -> Environment {
    let text = json!({"type": "string"});
    let whole = json!({"type": "integer"});
    let row = json!({"type": "object", "properties": {"id": text, "n": whole}});
    let schema = json!({"type": "object", "properties": {
        "name": {"type": "string", "maxLength": 10}, "absent": text, "x-y": whole, "namespace": text,
        "ratio": {"type": "number"}, "port": {"x-kubernetes-int-or-string": true},
        "at": {"type": "string", "format": "date-time"}, "wait": {"type": "string", "format": "duration"},
        "tags": {"type": "array", "items": text, "x-kubernetes-list-type": "set"},
        "rows": {"type": "array", "maxItems": 10, "items": row,
                 "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["id"]},
        "labels": {"type": "object", "additionalProperties": text},
    }});
    let shape = Shape::of(&schema, false).unwrap();
    Environment::default().typed("self", &shape).typed("oldSelf", &shape).optional("none", &shape).untyped("object")
}

fn evaluate(source: &str) -> Result<Json, EvalError> {
    let program = environment().compile(source).unwrap_or_else(|error| panic!("{source}: {error}"));
    evaluate_within(&program, &mut Budget::for_validation())
}

fn evaluate_within(program: &Program, budget: &mut Budget) -> Result<Json, EvalError> {
    let new = json!({
        "name": "héllo", "absent": null, "x-y": 1, "namespace": "n", "ratio": 2, "port": "http", "wait": "1d",
        "at": "2026-01-02T03:04:05Z", "tags": ["a", "b"], "rows": [{"id": "a", "n": 1}, {"id": "b"}], "labels": {"k": "v"},
    });
    let old = json!({"tags": ["b", "a"], "rows": [{"id": "b"}, {"id": "a", "n": 1}]});
    let bindings = Bindings::default().with("self", &new).with("oldSelf", &old).with("object", &new);
    program.evaluate(&bindings, budget)
}

#[test]
fn expressions_evaluate_as_in_kubernetes() {
    for source in [
        "1 + 2 * 3 == 7 && -9223372036854775808 < 0x10 && 7u % 4u == 3u && 1 < 1.5 && 1e3 == 1000.0",
        r#"'a\n' == "a\x0a" && r'\d' == '\\d' && b'\xff'.size() == 1 && '''a'b''' == "a'b" // comment"#,
        "size(self.name) == 5 && !has(self.absent) && self.x__dash__y == 1 && self.__namespace__ == self.namespace",
        "self.ratio / 4.0 == 0.5 && type(self.port) == string && object.ratio == 2.0",
        "self.at + self.wait == timestamp('2026-01-03T03:04:05Z') && self.at.getHours('Europe/Paris') == 4",
        "self.tags == oldSelf.tags && self.rows == oldSelf.rows && object.tags != oldSelf.tags",
        "self.tags + ['b', 'c'] == ['a', 'b', 'c'] && size(self.rows + oldSelf.rows) == 2",
        "(1 / 0 == 1 || true) && !self.rows.all(row, row.n == 2) && oldSelf.rows.exists(row, row.n == 1)",
        "self.?absent.orValue('x') == 'x' && self.labels[?'k'].hasValue() && !none.name.hasValue()",
        "[?self.?absent, 'a'] == ['a'] && self.?name.optMap(n, size(n)) == optional.of(5)",
        "self.labels.all(k, v, k + v == 'kv') && [1, 2, 3].map(n, n > 1, n * 2) == [4, 6]",
        "{'a': 1}.transformMapEntry(k, v, {v: k}) == {1: 'a'}",
        "[1, 2].sum() == 3 && [2, 1].min() == 1 && '%.1f'.format([-123456.0]) == '-123,456.0'",
        "self.name.substring(1, 3) == 'él' && self.name.lastIndexOf('l') == 3 && 'abc'.split('', 2) == ['a', 'bc']",
        "'a1b22'.findAll('[0-9]+').join('-') == '1-22' && 'x'.matches(self.labels.k + '|x')",
        "'%s has %d, %.1f%%'.format([['a'], 2, 0.25]) == '[\"a\"] has 2, 0.2%' && string(duration('1m')) == '60s'",
        "quantity('1Gi').add(1).isGreaterThan(quantity('1024Mi')) && !quantity('1500m').isInteger()",
        "url('https://[::1]:80/a b?k=1&k=2').getQuery().k[1] == '2' && !isURL('example.com')",
        "cidr('10.0.0.0/8').containsIP('10.1.2.3') && !isIP('::ffff:1.2.3.4') && ip('::1').family() == 6",
        "semver('v1.02', true).isLessThan(semver('1.10.0')) && format.dns1123Label().validate('A').hasValue()",
        "sets.equivalent([1, 1], [1]) && 'k' in self.labels",
    ] {
        assert_eq!(evaluate(source), Ok(json!(true)), "{source}");
    }
}

#[test]
fn a_failure_names_its_cause() {
    for (source, problem) in [
        ("self.absent == ''", "no such key: absent"),
        ("9223372036854775807 + 1", "integer overflow"),
        ("self.tags[2]", "index out of bounds: 2"),
        ("self.port > 1", "no such overload"),
        ("int(self.name)", "type conversion error"),
    ] {
        assert!(evaluate(source).unwrap_err().to_string().contains(problem), "{source}");
    }
}

#[test]
fn invalid_expressions_do_not_compile() {
    for (source, problem) in [
        ("self.nope", "1:5: undefined field 'nope'"),
        ("nope(1)", "undeclared reference to 'nope'"),
        ("self.name == 1", "no matching overload for '_==_' applied to '(string, int)'"),
        ("[1, 'a']", "expected type 'int' but found 'string'"),
        ("self.name.matches('(')", "invalid matches argument"),
        ("duration('1d')", "invalid duration argument"),
        ("1 +\n", "2:1: Syntax error"),
        (&"(".repeat(50_000), "nests more than 250 deep"),
        (&format!("1{}", "+1".repeat(40_000)), "nests more than 250 deep"),
        (&" ".repeat(100_001), "longer than"),
    ] {
        let error = environment().compile(source).err().unwrap().to_string();
        assert!(error.contains(problem), "{source:.40}: {error}");
    }
}

#[test]
fn an_expression_that_exceeds_a_limit_is_stopped() {
    let stopped = |source: String, steps_left| {
        let mut budget = Budget::for_validation();
        budget.steps_left = steps_left;
        // Start with most of the memory limit used, because filling all of it would take seconds.
        budget.retained = 250 << 20;
        environment().compile(&source).unwrap().evaluate(&Bindings::default(), &mut budget).unwrap_err()
    };
    let loops = format!("{}true{} || true", "[1, 2, 3, 4].all(n, ".repeat(20), ")".repeat(20));
    assert_eq!(stopped(loops, u64::MAX), EvalError::TooCostly);
    for (start, doubling) in [("'aaaaaaaaaa'", "v.replace('', v)"), ("[1]", "v + v"), ("dyn('a')", "v + v")] {
        let source = format!("[{start}]{}", format!(".map(v, {doubling})").repeat(60));
        assert_eq!(stopped(source, u64::MAX), EvalError::LimitExceeded("memory"), "{start}");
    }
    let comparison = format!("[1]{}.all(l, l == l)", ".map(l, [l, l])".repeat(60));
    let search = format!("matches('{}', '(a?){{1000}}b')", "a".repeat(1000));
    for source in [comparison, search] {
        assert_eq!(stopped(source, 100_000), EvalError::LimitExceeded("time"));
    }
    assert!(evaluate(&format!("[1]{}", ".map(l, [[[l]]])".repeat(100))).unwrap_err().to_string().contains("nests"));
}

/// The numbers are those that cel-go 0.26 gives with Kubernetes 1.34's libraries, for the same schema and object.
#[test]
fn costs_are_those_of_kubernetes() {
    for (source, estimate, actual) in [
        ("self.rows.all(row, has(row.n))", 43, 11),
        ("self.tags.exists(tag, tag.contains('a'))", 329_858_626_353, 12),
        ("self.rows.filter(row, row.id == 'a').map(row, row.id + '!')", 18_446_744_073_709_551_615, 38),
        ("self.labels.transformMap(k, v, k + v).size()", 123_696_788_304, 10),
        ("self.rows.exists_one(row, row.id in ['a', 'b'])", 164, 12),
        ("self.name == 'a' ? self.tags[0] : self.labels['k']", 6, 5),
        ("self.?absent.orValue('a').startsWith(self.name)", 9, 4),
        ("self.?name.optMap(name, name.size())", 19, 9),
        ("self.name.matches('^[a-z]{1,63}$') || self.name.find('l+') == ''", 29, 9),
        ("self.name.replace('l', 'LL').split('L', 3).join('-')", 1_844_674_407_370_955_290, 7),
        ("self.tags.isSorted() && sets.equivalent(self.tags, ['b', 'a'])", 329_858_626_365, 13),
        ("object.name + object.name < 'a'", 11, 6),
        ("type(self.port) == string && duration('1s') > duration('0s')", 7, 5),
        ("cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && isIP(self.name)", 16, 9),
        ("format.uri().validate(self.name).hasValue()", 132, 280),
        ("'%s'.format([{'a': [self.name]}])", 53, 53),
    ] {
        let program = environment().compile(source).unwrap();
        let mut budget = Budget::for_validation();
        evaluate_within(&program, &mut budget).unwrap();
        let spent = Budget::for_validation().remaining() - budget.remaining();
        assert_eq!((program.estimated_cost(), spent), (estimate, actual), "{source}");
    }
}

#[test]
fn a_policy_sees_its_variables_and_the_authorizer() {
    let mut environment = Environment::admission().with_authorizer();
    let mut variables = Vec::new();
    for (name, source) in [("broken", "object.nope"), ("may", "authorizer.requestResource.check('get').allowed()")] {
        let program = environment.compile(source).unwrap();
        environment.compose(name, Some(&program));
        variables.push((name.to_owned(), program));
    }
    let program = environment.compile("request.dryRun ? variables.may : variables.broken == 1").unwrap();
    let request = json!({"dryRun": true, "resource": {"group": "", "resource": "pods"}});
    let authorize = |check: &AccessCheck| Decision { allowed: check.resource == "pods", reason: String::new() };
    let bindings = Bindings::default().with("request", &request).variables(&variables).authorizer(&authorize);
    assert_eq!(program.result_type(), "bool");
    assert_eq!(program.evaluate(&bindings, &mut Budget::for_validation()), Ok(json!(true)));
}

#[test]
fn random_text_is_refused_or_evaluated_without_a_panic() {
    let pieces =
        "self . name tags ( ) [ ] { } ? : , ' \" \\ é 1 0x .5 e u - + ! && == in has all x size b r // 'é' .substring(";
    let pieces: Vec<&str> = pieces.split(' ').collect();
    let mut random = fastrand::Rng::with_seed(1);
    let environment = environment();
    let sources =
        (0..20_000).map(|_| (0..random.usize(1..8)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>());
    assert!(sources.filter(|source| environment.compile(source).is_ok() && evaluate(source).is_ok()).count() > 100);
}
