//! Lists of resources, such as `{cpu: 500m, memory: 1Gi}`.

use serde_json::Value;

use crate::toolkit::Json;

/// Rounds each amount in these lists up to a thousandth.
pub(crate) fn round(holder: &mut Value, lists: &[&str]) {
    for list in lists {
        for (_, amount) in holder.at_mut(list).and_then(Value::as_object_mut).into_iter().flatten() {
            *amount = amount.quantity("").rounded_to_millis().to_string().into();
        }
    }
}

/// Gives the list `to` each resource of the list `from` that it lacks.
pub(crate) fn inherit(holder: &mut Value, from: &str, to: &str) {
    if let Some(mut merged) = holder.at(from).as_object().cloned() {
        merged.extend(holder.map(to).map(|(name, amount)| (name.to_owned(), amount.clone())));
        holder.put(to, merged);
    }
}
