return {redis.call('ZCARD', ages), redis.call('ZCARD', dead), now, last, lowest(ages) or 0}
