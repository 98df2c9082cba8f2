sley_objects(sley_comm blame.c call.c comm.c control.c cpu_shares.c flight.c init.c life.c meeting.c
                       order.c profile.c team.c tuning.c)
