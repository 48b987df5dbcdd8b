def validate(condition, data, members):  # moved
    condition.check(data, members)
