//! `anyOf`, `oneOf`, `allOf` and `not`. Nothing inside a branch is compared with the old object.

use std::cmp::Reverse;

use super::checker::Checker;
use crate::object::json::Value;
use crate::schema::Schema;
use crate::schema::model::Constraints;
use crate::schema::path::Path;

struct Trial<'a> {
    branch: &'a Schema,
    passed: bool,
    score: usize,
}

fn try_branch<'a>(branch: &'a Schema, value: &Value) -> Trial<'a> {
    let mut checker = Checker::counting();
    checker.value(branch, value, None, &Path::Root);
    Trial { branch, passed: checker.failures == 0, score: checker.score }
}

impl Checker {
    pub fn junctors(&mut self, constraints: &Constraints, value: &Value, path: &Path) {
        let Some(junctors) = &constraints.junctors else { return };
        self.alternatives("anyOf", &junctors.any_of, 1, value, path);
        if self.alternatives("oneOf", &junctors.one_of, 2, value, path) > 1 {
            self.fail_at_top(path, format_args!("must match only one of the schemas in oneOf, but matches several"));
        }
        let failures = self.failures;
        junctors.all_of.iter().for_each(|branch| self.value(branch, value, None, path));
        if self.failures > failures {
            self.fail_at_top(path, format_args!("must match all the schemas in allOf"));
        }
        if junctors.not.as_ref().is_some_and(|branch| try_branch(branch, value).passed) {
            self.fail_at_top(path, format_args!("must not match the schema in `not`"));
        }
    }

    /// How many branches pass, up to `enough`. If none does, the one that came closest is reported.
    fn alternatives(&mut self, keyword: &str, branches: &[Schema], enough: usize, value: &Value, path: &Path) -> usize {
        let (mut passed, mut best) = (0, None::<Trial>);
        for trial in branches.iter().map(|branch| try_branch(branch, value)) {
            passed += usize::from(trial.passed);
            best = best.into_iter().chain([trial]).min_by_key(|trial| Reverse((trial.passed, trial.score)));
            if passed == enough {
                break;
            }
        }
        let Some(best) = best else { return 0 };
        if passed == 0 {
            self.fail_at_top(path, format_args!("must match one of the schemas in {keyword}, but matches none"));
            if self.explains {
                self.value(best.branch, value, None, path);
            }
        }
        if passed <= 1 {
            self.score += best.score;
        }
        passed
    }
}
