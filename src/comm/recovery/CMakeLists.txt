sley_objects(sley_recovery agreement.c grow.c ledger.c lineage.c round.c shrink.c successor.c)
