//! The wide entry point of an element kernel whose range has several axes.
//!
//! The usual entry point takes one row of threads, each of which divides to find its position. This one
//! takes a *shaped* grid, which has the range's width, height and depth, so a thread reads its position
//! from registers. The host uses it only for ranges of fewer than 2³¹ items, which keeps the arithmetic in
//! 32 bits, and only with more than one row of threads, by which a panic tells the two grids apart.

use crate::passes::Facts;
use crosslane_abi::BLOCK;

/// IR that defines `crosslane.shaped_item`, and what [`work`] calls.
pub fn definitions(may_be_shaped: bool) -> String {
    let head = "define linkonce_odr i64 @crosslane.shaped_item() alwaysinline nounwind";
    if !may_be_shaped {
        return format!("{head} {{ ret i64 -1 }}\n");
    }
    format!(
        "@crosslane_items = internal addrspace(3) global [{BLOCK} x i32] undef
         define linkonce_odr ptr addrspace(3) @crosslane.own_item() alwaysinline nounwind {{
           %x = call i32 @crosslane.thread(i32 0)
           %y = call i32 @crosslane.thread(i32 1)
           %across = call i32 @crosslane.block_size(i32 0)
           %before = mul nuw nsw i32 %y, %across
           %thread = add nuw nsw i32 %before, %x
           %place = getelementptr inbounds i32, ptr addrspace(3) @crosslane_items, i32 %thread
           ret ptr addrspace(3) %place
         }}
         define linkonce_odr i32 @crosslane.position(i32 %axis) alwaysinline nounwind {{
           %block = call i32 @crosslane.block(i32 %axis)
           %size = call i32 @crosslane.block_size(i32 %axis)
           %local = call i32 @crosslane.thread(i32 %axis)
           %before = mul nuw nsw i32 %block, %size
           %sum = add nuw nsw i32 %before, %local
           ret i32 %sum
         }}
         {head} {{
           %rows = call i32 @crosslane.block_size(i32 1)
           %down = call i32 @crosslane.grid_size(i32 1)
           %deep = call i32 @crosslane.grid_size(i32 2)
           %either = or i32 %rows, %down
           %any = or i32 %either, %deep
           %is_shaped = icmp ne i32 %any, 1
           br i1 %is_shaped, label %shaped, label %linear
         shaped:
           %place = call ptr addrspace(3) @crosslane.own_item()
           %flat = load i32, ptr addrspace(3) %place
           %item = zext i32 %flat to i64
           ret i64 %item
         linear:
           ret i64 -1
         }}\n"
    )
}

/// Runs the thread's items, and goes on at `%end`. `call` runs `%item`. If the grid has fewer rows than the
/// range, each block takes `repeats` times its own height, so that neighbouring rows meet in its cache.
///
/// Each turn hides its row from the optimiser, which would otherwise keep a register for every address
/// that depends on it. `ptxas` then saves registers by making the loads wait for each other.
pub fn work(call: &str, facts: &Facts, repeats: usize) -> String {
    let (again, hidden) = match repeats {
        1 => ("add i1 0, 0", "add i32 %turn, 0"),
        _ => (
            "icmp ult i32 %next, %bottom",
            r#"call range(i32 0, 1073741824) i32 asm "mov.b32 $0, $1;", "=r,r"(i32 %turn) memory(none) willreturn nounwind"#,
        ),
    };
    // A panic has to name its item. So each thread notes that in a word of its own.
    let note = "%place = call ptr addrspace(3) @crosslane.own_item()
        store i32 %flat, ptr addrspace(3) %place";
    let note = if facts.effects.panics { note } else { "" };
    format!(
        "%x = call i32 @crosslane.position(i32 0)
         %z = call i32 @crosslane.block(i32 2)
         %rows = call i32 @crosslane.block_size(i32 1)
         %down = call i32 @crosslane.grid_size(i32 1)
         %covered = mul nuw nsw i32 %rows, %down
         %is_short = icmp ult i32 %covered, %height.32
         %times = select i1 %is_short, i32 {repeats}, i32 1
         %share = mul nuw nsw i32 %rows, %times
         %block.y = call i32 @crosslane.block(i32 1)
         %local.y = call i32 @crosslane.thread(i32 1)
         %above = mul nuw nsw i32 %block.y, %share
         %top = add nuw nsw i32 %above, %local.y
         %below = add nuw nsw i32 %above, %share
         %bottom = call i32 @llvm.umin.i32(i32 %below, i32 %height.32)
         %has_x = icmp ult i32 %x, %width.32
         %has_y = icmp ult i32 %top, %height.32
         %is_inside = and i1 %has_x, %has_y
         br label %ask
       ask:
         br i1 %is_inside, label %inside, label %end
       inside:
         %turn = phi i32 [%top, %ask], [%next, %ran]
         %y = {hidden}
         %plane = mul nuw nsw i32 %z, %height.32
         %row = add nuw nsw i32 %plane, %y
         %start = mul nuw nsw i32 %row, %width.32
         %flat = add nuw nsw i32 %start, %x
         {note}
         %item = zext nneg i32 %flat to i64
         %item.x = zext nneg i32 %x to i64
         %item.y = zext nneg i32 %y to i64
         %item.z = zext nneg i32 %z to i64
         {call}br label %ran
       ran:
         %next = add nuw nsw i32 %turn, %rows
         %has_more = {again}
         br i1 %has_more, label %inside, label %end\n"
    )
}
