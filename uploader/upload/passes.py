"""The two kinds of pass, each as the order of its stages. That order is what makes exit 0 safe."""

from uploader.upload.options import ApplyOptions
from uploader.upload.stages import Pass


def mid_run_pass(stages: Pass) -> None:
    """Beside a job: it sends what is finished, judges nothing as a whole, and deletes no local file."""
    if not (disk := stages.list_root()):
        return
    stages.declare_settled_files(disk)
    with stages.in_the_round() as tree:
        if not tree:
            return
        stages.snapshot_live_files()
        if not (waves := stages.hash_first_wave(tree, may_be_cut_off=True)):
            return
        stages.begin_writing(tree, is_provisional=True)
        stages.clear_the_way(tree)
        for wave in waves:
            stages.bind_units(wave)
            stages.send(stages.plan(wave), tree)
        if stages.check_for_races(tree):
            stages.end_in_mid_run()


def final_pass(stages: Pass, options: ApplyOptions) -> None:
    disk = stages.list_root()
    if not disk or not stages.declare_all_files(disk):
        stages.record_early_refusal()
        return
    with stages.in_the_round() as tree:
        if not tree:
            return
        stages.snapshot_own_logs()
        if not (waves := stages.hash_first_wave(tree, may_be_cut_off=options.ends_at is not None)):
            return
        stages.begin_writing(tree, is_provisional=options.job_end is not None)
        stages.account_for_what_the_job_deleted()
        stages.clear_the_way(tree)
        for number, wave in enumerate(waves):
            plan = stages.plan(wave)
            if stages.is_last_wave:
                stages.add_bookkeeping(plan, tree)
            elif number == 0 and not plan.has_work:
                stages.announce_later_waves()
            stages.send(plan, tree)
            if not stages.is_last_wave and options.ends_at is None:
                stages.empty_scratch()
        if not stages.check_for_races(tree):
            return
        stages.store_conflicts_aside()
        stages.walk_again(tree)
        stages.judge_and_let_files_leave()
        to_delete = stages.choose_what_to_delete()
        stages.record_outcome(to_delete)
        stages.empty_scratch(with_records=True)
        # Only now may a file leave the disk.
        if stages.conclude() and to_delete:
            stages.delete(to_delete)
