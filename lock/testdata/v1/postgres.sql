CREATE TABLE larder_lock_fences_v1 (grp smallint PRIMARY KEY, fence bigint NOT NULL);
INSERT INTO larder_lock_fences_v1 VALUES (158, 4000000000000001);
