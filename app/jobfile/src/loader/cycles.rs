//! Topological sorting with cycle detection.

use std::hash::Hash;

use foldhash::HashMap;

/// Sorts the nodes reachable from `roots` so that each follows its dependencies. An error contains a cycle, whose first
/// and last nodes are equal.
///
/// Uses an explicit stack instead of recursion, because only the file size limits the length of a dependency chain.
pub(super) fn sort_nodes_topologically<N: Clone + Eq + Hash>(
    roots: impl IntoIterator<Item = N>,
    get_dependencies: impl Fn(&N) -> Vec<N>,
) -> Result<Vec<N>, Vec<N>> {
    let (mut sorted_nodes, mut is_done) = (Vec::new(), HashMap::default());
    let mut stack: Vec<(N, std::vec::IntoIter<N>)> = Vec::new();
    let mut roots = roots.into_iter();
    loop {
        let next_node = match stack.last_mut() {
            Some((_, remaining_dependencies)) => remaining_dependencies.next(),
            None => roots.next(),
        };
        match next_node.map(|node| (is_done.get(&node).copied(), node)) {
            Some((Some(true), _)) => {}
            Some((Some(false), node)) => {
                let cycle = stack
                    .into_iter()
                    .map(|(ancestor, _)| ancestor)
                    .skip_while(|ancestor| *ancestor != node);
                return Err(cycle.chain([node.clone()]).collect());
            }
            Some((None, node)) => {
                is_done.insert(node.clone(), false);
                stack.push((node.clone(), get_dependencies(&node).into_iter()));
            }
            None => {
                let Some((node, _)) = stack.pop() else { return Ok(sorted_nodes) };
                is_done.insert(node.clone(), true);
                sorted_nodes.push(node);
            }
        }
    }
}
