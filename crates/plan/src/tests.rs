//! Seeded property tests: expressions against a recursive evaluator, stack layouts, and the stored form.

use crate::*;
use offramp_abi::TensorMap;
use offramp_base::error::{ErrorKind, Result};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::ffi::CString;

const OPERATORS: [Node; 6] = [Node::Add, Node::Subtract, Node::Multiply, Node::DivideUp, Node::Min, Node::Max];
const SLOTS: [Slot; 2] = [Slot::Value { size: 64, align: 8 }, Slot::Pointer];

#[derive(Clone, Debug)]
enum Tree {
    Constant(i64),
    /// Its value is its offset.
    Load(u32),
    Operator(usize, Box<(Tree, Tree)>),
}

impl Tree {
    /// `None` on overflow, or for a divisor that is not positive.
    fn evaluate_recursively(&self) -> Option<i64> {
        let (operator, operands) = match self {
            Tree::Constant(value) => return Some(*value),
            Tree::Load(offset) => return Some((*offset).into()),
            Tree::Operator(operator, operands) => (operator, operands),
        };
        let (a, b) = (i128::from(operands.0.evaluate_recursively()?), i128::from(operands.1.evaluate_recursively()?));
        let quotient = (b > 0).then(|| -(-a).div_euclid(b));
        [Some(a + b), Some(a - b), Some(a * b), quotient, Some(a.min(b)), Some(a.max(b))][*operator]?.try_into().ok()
    }

    fn list_nodes(&self) -> Vec<Node> {
        match self {
            Tree::Constant(value) => vec![Node::Constant(*value)],
            &Tree::Load(offset) => {
                vec![Node::Load(Load { source: Source::Slot(0), offset, integer_type: IntegerType::Int32 })]
            }
            Tree::Operator(operator, operands) => {
                [operands.0.list_nodes(), operands.1.list_nodes(), vec![OPERATORS[*operator].clone()]].concat()
            }
        }
    }
}

fn read_offset(load: &Load) -> Result<i64> {
    Ok(load.offset.into())
}

fn generate_tree() -> impl Strategy<Value = Tree> {
    let constant = prop_oneof![6 => -9i64..99, 1 => any::<i64>(), 1 => Just(i64::MIN), 1 => Just(i64::MAX)];
    prop_oneof![constant.prop_map(Tree::Constant), (0..60u32).prop_map(Tree::Load)].prop_recursive(4, 16, 2, |tree| {
        (0..OPERATORS.len(), tree.clone(), tree).prop_map(|(operator, a, b)| Tree::Operator(operator, Box::new((a, b))))
    })
}

fn generate_name() -> impl Strategy<Value = CString> {
    vec(any::<char>().prop_filter("no NUL", |&character| character != '\0'), 0..8)
        .prop_map(|characters| CString::new(String::from_iter(characters)).unwrap())
}

fn generate_task() -> impl Strategy<Value = TaskRecord> {
    let global = (generate_name(), any::<usize>()).prop_map(|(name, offset)| Source::Global { name, offset });
    let tensor_map = any::<(u32, [u64; 5], [u32; 5])>().prop_map(|(data_type, dimensions, tile)| {
        let map = Box::new(TensorMap { data_type, rank: 2, dimensions, tile, ..Default::default() });
        Argument::TensorMap { source: Source::Slot(1), map }
    });
    let argument = prop_oneof![
        (vec(any::<u8>(), 1..9), 0..9usize).prop_map(|(bytes, align)| Argument::Value { bytes, align }),
        prop_oneof![global, Just(Source::Null), (0..SLOTS.len()).prop_map(Source::Slot)].prop_map(Argument::Source),
        tensor_map,
        (0..4usize).prop_map(|index| Argument::Scratch(ScratchValue::StackDepth(index))),
    ];
    let size = || {
        (generate_tree(), any::<i64>())
            .prop_map(|(tree, fallback)| Size { expression: Expression(tree.list_nodes()), fallback })
    };
    let stack = (1..99usize, size()).prop_map(|(entry_bytes, depth)| Stack { entry_bytes, align: 16, depth });
    let sizes = (size(), size(), vec(stack, 0..3)).prop_map(|(begin, end, stacks)| {
        let grid = [end.expression.clone(), Expression::default(), Expression::default()];
        Box::new(Sizes { grid, scratch: Scratch { begin, end, leading_bytes: 3, stacks } })
    });
    let fields = (generate_name(), any::<(u32, bool, bool, [u32; 3])>(), vec(argument, 0..5));
    (fields, proptest::option::of(sizes)).prop_map(
        |((kernel, (group, cooperative, tunable, grid), arguments), sizes)| {
            let (block, cluster) = ([32, 2, 1], [1; 3]);
            TaskRecord { kernel, group, cooperative, tunable, grid, block, cluster, shared_bytes: 7, arguments, sizes }
        },
    )
}

fn generate_plan() -> impl Strategy<Value = PlanDescription> {
    vec(generate_task(), 1..3).prop_map(|tasks| PlanDescription { slots: SLOTS.into(), tasks })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(0x0ff_4a39), failure_persistence: None, ..Config::with_cases(256) })]

    #[test]
    fn expressions_match_the_recursive_evaluator(trees in vec(generate_tree(), 8)) {
        for tree in trees {
            let expression = Expression(tree.list_nodes());
            prop_assert!(expression.validate_structure().is_ok());
            prop_assert_eq!(expression.evaluate_nodes(&read_offset).ok().flatten(), tree.evaluate_recursively());
        }
    }

    #[test]
    fn an_expression_without_one_of_its_nodes_is_malformed(tree in generate_tree(), index in any::<usize>()) {
        let mut nodes = tree.list_nodes();
        nodes.remove(index % nodes.len());
        prop_assert_eq!(Expression(nodes.clone()).validate_structure().is_ok(), nodes.is_empty());
    }

    #[test]
    fn stacks_are_aligned_disjoint_and_tight(
        leading_bytes in 0..40usize, thread_count in -2..9i64, shapes in vec((1..50usize, 0..=8u32, -2..9i64), 0..6),
    ) {
        let constant = |fallback| Size { expression: Expression::default(), fallback };
        let make_stack = |&(entry_bytes, log, depth)| Stack { entry_bytes, align: 1u32 << log, depth: constant(depth) };
        let stacks = shapes.iter().map(make_stack).collect();
        let scratch = Scratch { begin: constant(-5), end: constant(thread_count - 5), leading_bytes, stacks };
        let (mut layout, mut end, mut max_align) = (ScratchLayout::default(), leading_bytes, 1);
        scratch.compute_layout(&mut layout, &read_offset).unwrap();
        prop_assert_eq!(layout.stacks.len(), shapes.len());
        for (&(offset, depth), (entry_bytes, log, expected_depth)) in layout.stacks.iter().zip(shapes) {
            prop_assert!(offset % (1 << log) == 0 && (end..end + (1 << log)).contains(&offset));
            prop_assert_eq!(depth as i64, expected_depth.max(0));
            (end, max_align) = (offset + depth * entry_bytes, max_align.max(1 << log));
        }
        prop_assert!(layout.stride % max_align == 0 && (end..end + max_align).contains(&layout.stride));
        prop_assert_eq!(layout.total_bytes, layout.stride * thread_count.max(0) as usize);
    }

    #[test]
    fn a_plan_round_trips_and_any_damage_is_refused(plan in generate_plan(), index in any::<usize>(), bit in 0..8u8) {
        let mut bytes = encode_plan(&plan).unwrap();
        prop_assert_eq!(decode_plan(&bytes).unwrap(), plan);
        let index = index % bytes.len();
        prop_assert!(decode_plan(&bytes[..index]).unwrap_err().to_string().contains("truncated"));
        bytes[index % if bit < 4 { 32 } else { usize::MAX }] ^= 1 << bit;
        prop_assert!(decode_plan(&bytes).is_err());
    }
}

/// The example of `docs/plans.md`, which fixes version 1's keys.
#[test]
fn the_documented_example_is_read_and_written_unchanged() {
    let page = include_str!("../../../docs/plans.md");
    let example = page.split("```json").nth(1).unwrap().split("```").next().unwrap();
    let bytes = add_header(String::from_iter(example.split_whitespace()).as_bytes()).unwrap();
    assert_eq!(bytes[..12], *b"OFRPPLAN\x01\0\0\0");
    assert_eq!(encode_plan(&decode_plan(&bytes).unwrap()).unwrap(), bytes);
}

#[test]
fn a_small_plan_that_would_need_gigabytes_is_refused() {
    let task = format!(
        r#"{{"kernel":"k","group":0,"cooperative":false,"tunable":false,"grid":[1,1,1],"block":[1,1,1],"cluster":[1,1,1],
            "shared_bytes":0,"arguments":[{}]}}"#,
        [r#"{"source":{"slot":0}}"#; 100].join(",")
    );
    let body =
        format!(r#"{{"slots":[{{"value":{{"size":32000,"align":0}}}}],"tasks":[{}]}}"#, vec![task; 400].join(","));
    let error = decode_plan(&add_header(body.as_bytes()).unwrap()).unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("take 1280032000 bytes"),
        "{error}"
    );
}
