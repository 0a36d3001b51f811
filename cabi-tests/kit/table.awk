# Prints a benchmark table: each runtime's median time, then each baseline's time divided by each subject's.
#
# The input is the list of cases. subject_list and baseline_list name the runtimes, whose "case nanoseconds" lines are
# in the files PREFIX RUNTIME.txt. The cases that match goal_pattern get a geometric mean of their own.

# Keeps each case's samples sorted. "failed" or "unsupported" in place of a number becomes the case's status.
function read_samples(runtime,    line, fields, name, position) {
    while ((getline line < (prefix runtime ".txt")) > 0) {
        if (split(line, fields) != 2)
            continue
        name = fields[1]
        if (fields[2] !~ /^[0-9.]+$/) {
            status[runtime, name] = fields[2]
            continue
        }
        position = ++sample_count[runtime, name]
        for (; position > 1 && samples[runtime, name, position - 1] > fields[2] + 0; position--)
            samples[runtime, name, position] = samples[runtime, name, position - 1]
        samples[runtime, name, position] = fields[2] + 0
    }
}

# Returns 0 if there is no valid result.
function get_median(runtime, name,    count) {
    count = (runtime, name) in status ? 0 : sample_count[runtime, name]
    return count ? (samples[runtime, name, int((count + 1) / 2)] + samples[runtime, name, int(count / 2) + 1]) / 2 : 0
}

function format_time(runtime, name) {
    if ((runtime, name) in status)
        return status[runtime, name]
    return get_median(runtime, name) ? sprintf("%.2f", get_median(runtime, name) / 1000) : "-"
}

function format_ratio(ratio) {
    return ratio ? sprintf("%.2fx", ratio) : "-"
}

function add_to_group(group, column, ratio) {
    log_sum[group, column] += log(ratio)
    if (!ratio_count[group, column]++ || ratio < minimum[group, column])
        minimum[group, column] = ratio
}

function print_ratio_cell(column, text) {
    printf "  %" length(baseline_of[column] "/" subject_of[column]) "s", text
}

function print_summary(label, group, is_minimum,    column, count) {
    printf "%-" (name_width + 12 * runtime_count) "s", label
    for (column = 1; column <= column_count; column++) {
        count = ratio_count[group, column]
        print_ratio_cell(column, format_ratio(!count ? 0 : is_minimum ? minimum[group, column] : \
            exp(log_sum[group, column] / count)))
    }
    print ""
}

function print_case(name,    i, column, subject_time, ratio) {
    printf "%-" name_width "s", name
    for (i = 1; i <= runtime_count; i++)
        printf " %11s", format_time(runtimes[i], name)
    for (column = 1; column <= column_count; column++) {
        subject_time = get_median(subject_of[column], name)
        ratio = subject_time ? get_median(baseline_of[column], name) / subject_time : 0
        print_ratio_cell(column, format_ratio(ratio))
        if (ratio)
            add_to_group("all", column, ratio)
        if (ratio && name ~ goal_pattern)
            add_to_group("goal", column, ratio)
    }
    print ""
}

{
    cases[NR] = $1
    if (length($1) > name_width)
        name_width = length($1)
}

END {
    subject_count = split(subject_list, subjects)
    baseline_count = split(baseline_list, baselines)
    runtime_count = split(subject_list " " baseline_list, runtimes)
    printf "%-" name_width "s", "case"
    for (i = 1; i <= runtime_count; i++) {
        read_samples(runtimes[i])
        printf " %11s", runtimes[i]
    }
    for (i = 1; i <= subject_count; i++)
        for (j = 1; j <= baseline_count; j++) {
            subject_of[++column_count] = subjects[i]
            baseline_of[column_count] = baselines[j]
            print_ratio_cell(column_count, baselines[j] "/" subjects[i])
        }
    print ""
    for (i = 1; i <= NR; i++)
        print_case(cases[i])
    if (column_count) {
        print_summary("geometric mean, all cases", "all", 0)
        print_summary("geometric mean, " goal_label, "goal", 0)
        print_summary("lowest ratio", "all", 1)
    }
}
