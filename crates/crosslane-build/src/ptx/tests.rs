use super::finish;

fn entry(symbol: &str, width: usize, body: &str) -> String {
    format!(
        ".visible .entry {symbol}(\n)\n{{\n\t// crosslane:entry 7 64 {width} app::k.0:3 src/a b.rs\n\
         \tst.shared x; // crosslane:context\n\tchecked; // crosslane:quiet plain;\n{body}\n}}\n"
    )
}

const PANIC: &str = ".func panic()\n{\n\tld.shared x; // crosslane:reports\n}\n";

#[test]
fn a_kernel_that_cannot_panic_loses_its_guards() {
    let ptx = finish(&(entry("a", 0, "") + &entry("b", 4, "") + PANIC)).unwrap();
    assert!(ptx.starts_with("//crosslane app::k.0:3 7 a b 4 0 0 4 0 src/a b.rs\n"), "{ptx}");
    assert!(!ptx.contains("st.shared") && !ptx.contains("checked"));
}

#[test]
fn a_kernel_that_can_panic_keeps_them_and_has_no_wide_entry() {
    let call = "\tcall.uni panic, ();";
    let ptx = finish(&(entry("a", 0, call) + &entry("b", 4, call) + PANIC)).unwrap();
    assert!(ptx.starts_with("//crosslane app::k.0:3 7 a - 1 0 0 1 "), "{ptx}");
    assert!(ptx.contains("st.shared") && ptx.contains("checked") && !ptx.contains(".entry b"));
}

#[test]
fn group_memory_is_exact_when_constant_and_the_limit_otherwise() {
    let size = |body| {
        let ptx = finish(&entry("a", 0, &format!("{body}\n\t// crosslane:memory %r1"))).unwrap();
        ptx.split(' ').nth(6).unwrap().to_owned()
    };
    assert_eq!(size("\tmov.b32 \t%r1, 1024;"), "1024");
    assert_eq!(size("\tmov.b32 \t%r1, 1024;\n\tadd.s32 \t%r1, %r1, 16;"), "49136");
}

#[test]
fn recursion_asks_for_a_stack() {
    let call = "\tcall.uni again, ();";
    let ptx = finish(&format!("{}.func again()\n{{\n{call}\n}}\n", entry("a", 0, call))).unwrap();
    assert_eq!(ptx.split(' ').nth(7), Some("16384"));
}

#[test]
fn undefined_functions_are_named() {
    let ptx = ".extern .func  (.param .b32 func_retval0) sinf\n(\n\t.param .b32 x\n)\n;\n";
    assert_eq!(finish(ptx), Err(vec!["sinf".into()]));
}

#[test]
fn only_a_kernel_that_calls_pointers_sees_a_formatters_address() {
    let functions = ".func x3fmt()\n{\n}\n.func check()\n{\n\tmov.b64 %rd1, x3fmt;\n}\n";
    let (call, indirect) =
        ("\tcall.uni check, ();", "\tcall.uni check, ();\n\tp: .callprototype ();");
    let ptx = finish(&(entry("a", 0, call) + &entry("b", 0, indirect) + functions)).unwrap();
    let (a, b) = ptx.split_once(".entry b").unwrap();
    assert!(a.contains("call.uni check$plain,") && b.contains("call.uni check,"), "{ptx}");
    assert!(ptx.contains(".func check$plain()\n{\n\tmov.b64 %rd1, 48;"), "{ptx}");
}

#[test]
fn a_brief_task_is_pasted_into_the_dispatcher() {
    let task = entry("a", 0, "\tbar.warp.sync 0;\n\twork;\n\tret;").replace(" 7 64 ", " 7 1 ");
    let dispatcher =
        ".visible .entry crosslane_dispatch(\n)\n{\n\t// crosslane:call solo %r1 %r2\n}\n";
    let ptx = finish(&(task + dispatcher)).unwrap();
    let (ordinary, resident) = ptx.split_once('\0').unwrap();
    assert!(ordinary.starts_with("//crosslane app::k.0:3 7 a - 1 0 0 12 0 "), "{ptx}");
    assert!(
        resident.contains("work;") && !resident.contains("ret;") && !resident.contains(".func")
    );
}
