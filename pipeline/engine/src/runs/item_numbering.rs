//! Continues the indexes and attempt numbers of a task's items in a rerun, whose item list may have changed.
//!
//! The pair of an index and an attempt number identifies an attempt in history and names its log. An item therefore retains its
//! index in later tries, and a new item gets an index that no earlier try has used.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use stagger_model::TaskItems;

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct ItemNumbers {
    /// The `item_index` in history. It can differ from the item's position in the current list.
    #[n(0)]
    pub index: u32,
    #[n(1)]
    pub last_attempt_number: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct ItemNumbering {
    /// By item value. An absent item has its position as its index, and the last attempt number of its task.
    #[n(0)]
    numbers: BTreeMap<String, ItemNumbers>,
    /// The lowest unused index, until [`Self::assign_new_indexes`] has received the item list.
    #[n(1)]
    next_index: Option<u32>,
}

impl ItemNumbering {
    /// `attempts` yields the index, the item value and the attempt number of every attempt in earlier tries.
    pub fn from_attempts<'a>(attempts: impl Iterator<Item = (u32, Option<&'a str>, u32)>) -> Self {
        let mut last_attempt_numbers = BTreeMap::new();
        let mut latest_attempts = BTreeMap::new();
        for (index, value, number) in attempts {
            let last_number = last_attempt_numbers.entry(value).or_insert(number);
            *last_number = number.max(*last_number);
            let latest_attempt = latest_attempts.entry(index).or_insert((number, value));
            *latest_attempt = (number, value).max(*latest_attempt);
        }
        let mut next_index = latest_attempts.last_key_value().map_or(0, |(index, _)| index + 1);
        // In history of format 1, several items can share an index. The item with the highest attempt number retains it.
        let indexes: BTreeMap<_, _> =
            latest_attempts.into_iter().map(|(index, (_, value))| (value, index)).collect();
        let mut numbers = BTreeMap::new();
        for (value, last_attempt_number) in last_attempt_numbers {
            let Some(name) = value else { continue };
            let index = indexes.get(&value).copied().unwrap_or(next_index);
            next_index = next_index.max(index + 1);
            numbers.insert(name.into(), ItemNumbers { index, last_attempt_number });
        }
        Self { numbers, next_index: Some(next_index) }
    }

    /// Assigns consecutive indexes to the `items` that no earlier try has attempted. Later calls have no effect.
    pub fn assign_new_indexes(&mut self, items: &TaskItems) {
        let Some(mut next_index) = self.next_index.take() else { return };
        for value in (0..items.get_count()).filter_map(|position| items.get_item(position)) {
            self.numbers.entry(value).or_insert_with(|| {
                next_index += 1;
                ItemNumbers { index: next_index - 1, last_attempt_number: 0 }
            });
        }
    }

    /// Reduces the numbering to the exceptions among the `items` at `pending_positions`, so that the rerun of a million items
    /// fits in a log entry. Returns it with the last attempt number of all other items.
    pub fn compact_for_items(
        mut self,
        items: &TaskItems,
        pending_positions: impl Iterator<Item = u32>,
    ) -> (Self, u32) {
        self.assign_new_indexes(items);
        let pending_items: Vec<_> = pending_positions
            .filter_map(|position| {
                Some((position, self.numbers.remove_entry(&items.get_item(position)?)?))
            })
            .collect();
        let mut frequencies = BTreeMap::<u32, usize>::new();
        for (_, (_, numbers)) in &pending_items {
            *frequencies.entry(numbers.last_attempt_number).or_default() += 1;
        }
        let most_frequent_entry = frequencies.into_iter().max_by_key(|&(_, frequency)| frequency);
        let last_attempt_number = most_frequent_entry.map_or(0, |(number, _)| number);
        let exceptions = pending_items.into_iter().filter_map(|(index, (value, numbers))| {
            (numbers != ItemNumbers { index, last_attempt_number }).then_some((value, numbers))
        });
        (Self { numbers: exceptions.collect(), next_index: None }, last_attempt_number)
    }

    /// Lists the values that [`Self::assign_new_indexes`] would add.
    pub(crate) fn list_new_values(&self, items: &TaskItems) -> impl Iterator<Item = String> {
        let item_count = if self.next_index.is_some() { items.get_count() } else { 0 };
        let values = (0..item_count).filter_map(|position| items.get_item(position));
        values.filter(|value| !self.numbers.contains_key(value))
    }

    pub(crate) fn set_numbers(&mut self, value: String, numbers: ItemNumbers) {
        self.numbers.insert(value, numbers);
    }

    pub(crate) fn find_numbers(&self, value: &str) -> Option<ItemNumbers> {
        self.numbers.get(value).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separates_items_that_share_an_index() {
        let attempts = [(0, "a", 1), (1, "b", 1), (0, "z", 2), (2, "b", 2)];
        let mut numbering = ItemNumbering::from_attempts(
            attempts.into_iter().map(|(index, value, number)| (index, Some(value), number)),
        );
        let values = ["new", "z", "a", "b"];
        numbering.assign_new_indexes(&TaskItems::List(values.map(Into::into).into()));
        let actual = values.map(|value| {
            numbering
                .find_numbers(value)
                .map(|numbers| (numbers.index, numbers.last_attempt_number))
        });
        assert_eq!(actual, [(4, 0), (0, 2), (3, 1), (2, 2)].map(Some));
    }

    #[test]
    fn retains_only_exceptions_after_compaction() {
        let values = Vec::from_iter((0..100).map(|index| index.to_string()));
        let attempts = (0..).zip(&values).map(|(index, value)| (index, Some(value.as_str()), 1));
        let retries = [(3, Some("3"), 2), (70, Some("70"), 2)];
        let (numbering, last_attempt_number) =
            ItemNumbering::from_attempts(attempts.chain(retries))
                .compact_for_items(&TaskItems::Count(101), 50..101);
        assert_eq!(last_attempt_number, 1);
        assert_eq!(Vec::from_iter(numbering.numbers.keys()), ["100", "70"]);
    }
}
