sley_objects(sley_onesided
    async.c
    condition.c
    copy.c
    engine.c
    exchange.c mail.c
    gate.c
    move.c
    ready.c
    region.c
    rooted.c
    rows.c
    signal.c
    transfer.c
    walk.c
    window.c
)
