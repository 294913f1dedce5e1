BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
CREATE TABLE deliveries (
	id INTEGER NOT NULL, 
	result_id INTEGER NOT NULL, 
	destination VARCHAR NOT NULL, 
	state VARCHAR NOT NULL, 
	failures INTEGER NOT NULL, 
	strikes INTEGER NOT NULL, 
	first_failure DOUBLE, 
	retry_at DOUBLE NOT NULL, 
	problem VARCHAR, "transaction" VARCHAR, uncommitted BOOLEAN DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(result_id) REFERENCES results (id)
);
INSERT INTO "deliveries" VALUES(1,1,'PACS','sent',0,0,NULL,0.0,NULL,NULL,0);
INSERT INTO "deliveries" VALUES(2,2,'PACS','sent',0,0,NULL,0.0,NULL,NULL,0);
INSERT INTO "deliveries" VALUES(3,3,'PACS','sent',0,0,NULL,0.0,NULL,NULL,0);
INSERT INTO "deliveries" VALUES(4,4,'PACS','pending',0,0,NULL,0.0,NULL,NULL,0);
INSERT INTO "deliveries" VALUES(5,5,'PACS','pending',0,0,NULL,0.0,NULL,NULL,0);
INSERT INTO "deliveries" VALUES(6,6,'PACS','pending',0,0,NULL,0.0,NULL,NULL,0);
CREATE TABLE destinations (
	id INTEGER NOT NULL, 
	name VARCHAR NOT NULL, 
	last_accepted DOUBLE, 
	problem VARCHAR, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "destinations" VALUES(1,'PACS',1.79921766354594492914e+09,'PACS at 127.0.0.1:37789 does not answer; check that it is running, its host and port, and any firewall');
CREATE TABLE events (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	action VARCHAR NOT NULL, 
	who VARCHAR NOT NULL, 
	study_uid VARCHAR, 
	object_uid VARCHAR, 
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES(1,1.7992176436971859932e+09,'received','PACS','2.25.310663697586869555626288337058784453221','2.25.6353959319621223604173415536739535051');
INSERT INTO "events" VALUES(2,1.79921764373756122587e+09,'received','PACS','2.25.310663697586869555626288337058784453221','2.25.140616664239911350287896317838322601759');
INSERT INTO "events" VALUES(3,1.79921764383752822878e+09,'received','PACS','2.25.310663697586869555626288337058784453221','2.25.236439304249191926768463183152176533708');
INSERT INTO "events" VALUES(4,1.79921766342714238161e+09,'sent','PACS','2.25.310663697586869555626288337058784453221','2.25.154118458097427595525690853055513729965');
INSERT INTO "events" VALUES(5,1.79921766349898505209e+09,'sent','PACS','2.25.310663697586869555626288337058784453221','2.25.52490936947752488174393466278420652411');
INSERT INTO "events" VALUES(6,1.79921766357011246682e+09,'sent','PACS','2.25.310663697586869555626288337058784453221','2.25.253513944624822861223871613009492992168');
INSERT INTO "events" VALUES(7,1.79921766590427541733e+09,'received','PACS','2.25.99732384689434065579540486871986838025','2.25.72007398623077495681433798592197541186');
INSERT INTO "events" VALUES(8,1.79921767111779832845e+09,'received','PACS','2.25.57347251431944440822735535342883823044','2.25.185774941449023744375527135772987949656');
CREATE TABLE instances (
	id INTEGER NOT NULL, 
	study_id INTEGER NOT NULL, 
	uid VARCHAR NOT NULL, 
	arrival INTEGER NOT NULL, 
	file VARCHAR, 
	digest VARCHAR, 
	declined VARCHAR, patient_id VARCHAR, 
	PRIMARY KEY (id), 
	UNIQUE (study_id, uid), 
	FOREIGN KEY(study_id) REFERENCES studies (id)
);
INSERT INTO "instances" VALUES(1,1,'2.25.6353959319621223604173415536739535051',1,'spool/521dd734fce9c2fff8e883bb3a7424dc.dcm','7fb4f36d51a754274d4103c325bd2f03a134086f2723a10710cbf9fdc2ea8174',NULL,'ID-90817263');
INSERT INTO "instances" VALUES(2,1,'2.25.140616664239911350287896317838322601759',2,'spool/2958ca31cbe7f03157efbddc65ba137a.dcm','cee61f2401c1f3be2e36fafed152eb6efd0df5fae0d596c1de0a740b99cff3ff',NULL,'ID-90817263');
INSERT INTO "instances" VALUES(3,1,'2.25.236439304249191926768463183152176533708',3,'spool/053777fa4a4f30219054d21a43c903a1.dcm',NULL,'CT Image object; only fundus photographs and OCT are graded','ID-90817263');
INSERT INTO "instances" VALUES(4,2,'2.25.72007398623077495681433798592197541186',1,'spool/dece12e9f963d3d094e79fd874c0a7c9.dcm','b2e90b600834e3614de67b2a546756c40c82f8651d17c0057686915556078f70',NULL,'ID-90817263');
INSERT INTO "instances" VALUES(5,3,'2.25.185774941449023744375527135772987949656',1,'spool/1b71eae5289631d76a80cc89411482df.dcm',NULL,NULL,'ID-90817263');
CREATE TABLE results (
	id INTEGER NOT NULL, 
	revision_id INTEGER NOT NULL, 
	modality VARCHAR NOT NULL, 
	class_uid VARCHAR NOT NULL, 
	uid VARCHAR NOT NULL, 
	series_uid VARCHAR NOT NULL, 
	file VARCHAR, 
	PRIMARY KEY (id), 
	FOREIGN KEY(revision_id) REFERENCES revisions (id)
);
INSERT INTO "results" VALUES(1,1,'SEG','1.2.840.10008.5.1.4.1.1.66.4','2.25.154118458097427595525690853055513729965','2.25.152848323766543863049421033630259104300','results/SEG-2.25.154118458097427595525690853055513729965.dcm');
INSERT INTO "results" VALUES(2,1,'SR','1.2.840.10008.5.1.4.1.1.88.34','2.25.52490936947752488174393466278420652411','2.25.63930211016812485408178824275634119631','results/SR-2.25.52490936947752488174393466278420652411.dcm');
INSERT INTO "results" VALUES(3,1,'DOC','1.2.840.10008.5.1.4.1.1.104.1','2.25.253513944624822861223871613009492992168','2.25.13645823864924898934951849635484888045','results/DOC-2.25.253513944624822861223871613009492992168.dcm');
INSERT INTO "results" VALUES(4,2,'SEG','1.2.840.10008.5.1.4.1.1.66.4','2.25.22279396700515421976923956388504453669','2.25.152257039081212058565140725322381692365','results/SEG-2.25.22279396700515421976923956388504453669.dcm');
INSERT INTO "results" VALUES(5,2,'SR','1.2.840.10008.5.1.4.1.1.88.34','2.25.315820770852408070451611588514214216149','2.25.38089389006024967620619684853877455162','results/SR-2.25.315820770852408070451611588514214216149.dcm');
INSERT INTO "results" VALUES(6,2,'DOC','1.2.840.10008.5.1.4.1.1.104.1','2.25.89874119089690906071015930606774842249','2.25.34845484790622441422013768248716842932','results/DOC-2.25.89874119089690906071015930606774842249.dcm');
CREATE TABLE revisions (
	id INTEGER NOT NULL, 
	study_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	created DOUBLE NOT NULL, 
	summary JSON NOT NULL, patient_id VARCHAR, shadow BOOLEAN DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (study_id, number), 
	FOREIGN KEY(study_id) REFERENCES studies (id)
);
INSERT INTO "revisions" VALUES(1,1,1,1.79921766315273189539e+09,'{"study_instance_uid": "2.25.310663697586869555626288337058784453221", "referral": "routine", "eyes": [{"laterality": "R", "referral": "routine", "quality": "usable", "amd": {"grade": "intermediate", "score": 0.998225, "neovascular": false, "neovascular_score": 0.034299, "form": "dry", "confidence": 0.9982, "rule": {"name": "a druse over 125 \u00b5m within 2 disc diameters of the fovea", "image": 1, "lesions": []}, "abstain": []}, "oedema": {"grade": "absent", "score": 0.000139, "confidence": 0.9999, "rule": null, "abstain": []}, "review_reasons": [], "notes": [], "not_assessed": ["Retinopathy (NHS), graded as if diabetic", "Maculopathy (NHS), graded as if diabetic", "AMD category (AREDS)", "Retinopathy (ICDR), graded as if diabetic", "geographic atrophy", "pigment change", "macular hole, epiretinal membrane and other disease on OCT"], "images": [{"kind": "OCT", "device": "", "sop_instance_uids": ["2.25.6353959319621223604173415536739535051"], "quality": "usable", "quality_problems": [], "grades": {"amd": "intermediate", "oedema": "absent"}, "findings": [{"lesion": "drusen", "count": 3, "bscan_count": 5, "area_mm2": 0.8307, "volume_mm3": 0.02614, "largest": {"diameter_um": 686.4, "height_um": 73.215577, "section_mm2": 0.033315, "volume_mm3": 0.014655}}], "bscans": {"sent": 5, "left_out": 0}, "fovea": {"column": 255.6, "bscan": 1.9, "seen": true}, "centre_point_um": 205.7, "etdrs": {"centre": {"thickness_um": 240.351, "volume_mm3": 0.189}}}], "change": []}, {"laterality": "L", "referral": "none", "quality": "usable", "amd": {"grade": "none", "score": 0.003028, "neovascular": false, "neovascular_score": 0.001619, "form": null, "confidence": 0.997, "rule": null, "abstain": []}, "retinopathy": {"grade": "R0", "score": 0.072824, "referable_score": 0.006657, "confidence": 0.9272, "rule": null, "abstain": []}, "maculopathy": {"grade": "M0", "score": 5e-06, "confidence": 1.0, "rule": null, "abstain": []}, "areds": {"grade": "1", "score": 0.003028, "confidence": 0.997, "rule": null, "abstain": []}, "icdr": {"grade": "none", "score": 0.072824, "confidence": 0.9272, "rule": null, "abstain": []}, "other_score": 0.013335, "review_reasons": [], "notes": [], "not_assessed": ["Macular oedema on OCT", "geographic atrophy", "pigment change", "IRMA, venous beading and new vessels as separate lesions", "the retina outside the photograph"], "images": [{"kind": "photograph", "device": "", "sop_instance_uids": ["2.25.140616664239911350287896317838322601759"], "quality": "usable", "quality_problems": [], "grades": {"amd": "none", "retinopathy": "R0", "maculopathy": "M0", "areds": "1", "icdr": "none"}, "findings": [], "fovea": {"centre": [350.5, 348.8], "seen": true}, "disc": {"centre": [105.8, 321.1], "diameter_px": 102.4, "seen": true}, "sizes_estimated_from": "disc", "lesions": []}], "change": []}], "simplified_score": {"points": null, "five_year_percent": null, "reason": "it needs a graded photograph of each eye"}, "declined": [{"sop_instance_uid": "2.25.236439304249191926768463183152176533708", "reason": "CT Image object; only fundus photographs and OCT are graded", "device": ""}], "revision": 1, "notes": [], "made_by": {"software": "0.1.0", "protocol": "AREDS 1; Beckman 1; Change 2; amdnode referral 1; ICDR 1; NHS R/M 1; Oedema 1; sha256:fd69be9ede356815", "fundus-landmarks": "model.onnx sha256:5f56fa354e5e37d807b9f4e4f99320161dcb448e5ba5413ec1c4e92960e33f8f metadata.json sha256:3a4d07205ad21ce21814710fda487f69c79e469756ab97b52d58672ee38d9b31", "fundus-quality": "model.onnx sha256:472b5c8d9c6a9f569413d6d7bd2117bda202c266a22cbb409f2b71a4fbefcd7c metadata.json sha256:f9b3127f7b1bf8dd7f329aa0925583f9ded6493cecc8f2a8be062d1034af11a0", "fundus-segment": "model.onnx sha256:75ff1860d7ebc00197d6903cc999b313e035cbc79b178ecc7006109e699d3665 metadata.json sha256:f3377fdd91ae297471fb3757f2447cc47a03f8603d300aac6259777ac930edc3", "fundus-stage": "model.onnx sha256:b068694a006631611692935e22f99b566516fe041e1611becd14e277c30bf897 metadata.json sha256:3c41d89607210ab4827fcfee39cb01553a1980b7e55993df7c652fb5ab0a9680", "oct-segment": "model.onnx sha256:13d1ded495d6911e19c94cdc3069b76b5b4f16bed420705747c2a59391979ae2 metadata.json sha256:51149ce83a95681fee0939559b684e8cdb723c35ac745ccae87c445207cccbf6", "oct-stage": "model.onnx sha256:1820aefbf39723fed9a2de8cacc31101328e24f151b522927593e2fc15fe947c metadata.json sha256:93b3f71a7b5f22992d2603cfa452ed7cacb4cc3fff29b78deaa80a1dd1e070cc"}, "disclaimer": "Unverified result. amdnode is not a certified medical device."}','ID-90817263',0);
INSERT INTO "revisions" VALUES(2,2,1,1.79921766990774250035e+09,'{"study_instance_uid": "2.25.99732384689434065579540486871986838025", "referral": "routine", "eyes": [{"laterality": "R", "referral": "routine", "quality": "usable", "amd": {"grade": "intermediate", "score": 0.998225, "neovascular": false, "neovascular_score": 0.034299, "form": "dry", "confidence": 0.9982, "rule": {"name": "a druse over 125 \u00b5m within 2 disc diameters of the fovea", "image": 1, "lesions": []}, "abstain": []}, "oedema": {"grade": "absent", "score": 0.000139, "confidence": 0.9999, "rule": null, "abstain": []}, "review_reasons": [], "notes": [], "not_assessed": ["Retinopathy (NHS), graded as if diabetic", "Maculopathy (NHS), graded as if diabetic", "AMD category (AREDS)", "Retinopathy (ICDR), graded as if diabetic", "geographic atrophy", "pigment change", "macular hole, epiretinal membrane and other disease on OCT"], "images": [{"kind": "OCT", "device": "", "sop_instance_uids": ["2.25.72007398623077495681433798592197541186"], "quality": "usable", "quality_problems": [], "grades": {"amd": "intermediate", "oedema": "absent"}, "findings": [{"lesion": "drusen", "count": 3, "bscan_count": 5, "area_mm2": 0.8307, "volume_mm3": 0.02614, "largest": {"diameter_um": 686.4, "height_um": 73.215577, "section_mm2": 0.033315, "volume_mm3": 0.014655}}], "bscans": {"sent": 5, "left_out": 0}, "fovea": {"column": 255.6, "bscan": 1.9, "seen": true}, "centre_point_um": 205.7, "etdrs": {"centre": {"thickness_um": 240.351, "volume_mm3": 0.189}}}], "change": [{"technique": "OCT volume", "earlier": [{"study_instance_uid": "2.25.310663697586869555626288337058784453221", "date": "2024-01-01", "not_compared": null, "technique": "OCT volume", "grades": {"amd": "intermediate", "oedema": "absent"}, "fluid": false, "values": {"central_thickness_um": 240.35}}], "since": "2.25.310663697586869555626288337058784453221", "stages": [{"scale": "amd", "before": "intermediate", "now": "intermediate", "worse": false}], "differences": [{"measure": "central_thickness_um", "before": 240.35, "now": 240.35, "per_year": 0.0, "beyond_repeatability": false}], "new_fluid": false}]}], "declined": [], "revision": 1, "notes": [], "made_by": {"software": "0.1.0", "protocol": "AREDS 1; Beckman 1; Change 2; amdnode referral 1; ICDR 1; NHS R/M 1; Oedema 1; sha256:fd69be9ede356815", "fundus-landmarks": "model.onnx sha256:5f56fa354e5e37d807b9f4e4f99320161dcb448e5ba5413ec1c4e92960e33f8f metadata.json sha256:3a4d07205ad21ce21814710fda487f69c79e469756ab97b52d58672ee38d9b31", "fundus-quality": "model.onnx sha256:472b5c8d9c6a9f569413d6d7bd2117bda202c266a22cbb409f2b71a4fbefcd7c metadata.json sha256:f9b3127f7b1bf8dd7f329aa0925583f9ded6493cecc8f2a8be062d1034af11a0", "fundus-segment": "model.onnx sha256:75ff1860d7ebc00197d6903cc999b313e035cbc79b178ecc7006109e699d3665 metadata.json sha256:f3377fdd91ae297471fb3757f2447cc47a03f8603d300aac6259777ac930edc3", "fundus-stage": "model.onnx sha256:b068694a006631611692935e22f99b566516fe041e1611becd14e277c30bf897 metadata.json sha256:3c41d89607210ab4827fcfee39cb01553a1980b7e55993df7c652fb5ab0a9680", "oct-segment": "model.onnx sha256:13d1ded495d6911e19c94cdc3069b76b5b4f16bed420705747c2a59391979ae2 metadata.json sha256:51149ce83a95681fee0939559b684e8cdb723c35ac745ccae87c445207cccbf6", "oct-stage": "model.onnx sha256:1820aefbf39723fed9a2de8cacc31101328e24f151b522927593e2fc15fe947c metadata.json sha256:93b3f71a7b5f22992d2603cfa452ed7cacb4cc3fff29b78deaa80a1dd1e070cc"}, "disclaimer": "Unverified result. amdnode is not a certified medical device."}','ID-90817263',0);
CREATE TABLE studies (
	id INTEGER NOT NULL, 
	uid VARCHAR NOT NULL, 
	last_arrival DOUBLE NOT NULL, 
	arrivals INTEGER NOT NULL, 
	waiting BOOLEAN NOT NULL, 
	on_disk BOOLEAN NOT NULL, 
	failures INTEGER NOT NULL, 
	retry_at DOUBLE NOT NULL, 
	problem VARCHAR, patient_id VARCHAR, patient_name VARCHAR, accession VARCHAR, date VARCHAR, compared VARCHAR, listed VARCHAR, visit JSON, listed_at DOUBLE, set_aside BOOLEAN DEFAULT '0' NOT NULL, backfill BOOLEAN DEFAULT '0' NOT NULL, wants_priors BOOLEAN DEFAULT '0' NOT NULL, turn INTEGER DEFAULT '0' NOT NULL, strikes INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (uid)
);
INSERT INTO "studies" VALUES(1,'2.25.310663697586869555626288337058784453221',1.79921764383752822878e+09,3,0,1,0,0.0,NULL,'ID-90817263','Zyxwv^Qponm','ACC-55443322','2024-01-01',NULL,NULL,'{"study_uid": "2.25.310663697586869555626288337058784453221", "patient": {"id": "ID-90817263", "issuer": "", "birth_date": "1947-06-23"}, "taken": "2024-01-01T06:40:43", "source": ["1.2.840.10008.5.1.4.1.1.77.1.5.4", "2.25.101968821179038574512749229010019572805", "2.25.6353959319621223604173415536739535051"], "records": [{"laterality": "R", "technique": "OCT volume", "device": "", "models": "1474fd695610b3d0", "protocol": "AREDS 1; Beckman 1; Change 2; amdnode referral 1; ICDR 1; NHS R/M 1; Oedema 1; sha256:fd69be9ede356815", "grades": {"amd": "intermediate", "oedema": "absent"}, "confidence": {"amd": 0.9982, "oedema": 0.9999}, "fluid": false, "values": {"central_thickness_um": 240.35}}, {"laterality": "L", "technique": "photograph", "device": "", "models": "7a88b4ce6c809f3f", "protocol": "AREDS 1; Beckman 1; Change 2; amdnode referral 1; ICDR 1; NHS R/M 1; Oedema 1; sha256:fd69be9ede356815", "grades": {"amd": "none", "retinopathy": "R0", "maculopathy": "M0", "areds": "1", "icdr": "none"}, "confidence": {"amd": 0.997, "retinopathy": 0.9272, "maculopathy": 1.0, "areds": 0.997, "icdr": 0.9272}, "fluid": null, "values": {"drusen_area_mm2": 0.0, "lesion_area_mm2": 0.0}}]}',1.79921766315273189539e+09,0,0,0,0,0);
INSERT INTO "studies" VALUES(2,'2.25.99732384689434065579540486871986838025',1.79921766590427541733e+09,1,0,1,0,0.0,NULL,'ID-90817263','Zyxwv^Qponm','ACC-55443322','2025-01-01','63f135507612856b6f2b7148f0184e9398cc0d0eb4c2190ace6896e0c6d27715',NULL,'{"study_uid": "2.25.99732384689434065579540486871986838025", "patient": {"id": "ID-90817263", "issuer": "", "birth_date": "1947-06-23"}, "taken": "2025-01-01T06:41:05", "source": ["1.2.840.10008.5.1.4.1.1.77.1.5.4", "2.25.173242068076355784466211957254811460827", "2.25.72007398623077495681433798592197541186"], "records": [{"laterality": "R", "technique": "OCT volume", "device": "", "models": "1474fd695610b3d0", "protocol": "AREDS 1; Beckman 1; Change 2; amdnode referral 1; ICDR 1; NHS R/M 1; Oedema 1; sha256:fd69be9ede356815", "grades": {"amd": "intermediate", "oedema": "absent"}, "confidence": {"amd": 0.9982, "oedema": 0.9999}, "fluid": false, "values": {"central_thickness_um": 240.35}}]}',1.79921766990774250035e+09,0,0,0,0,0);
INSERT INTO "studies" VALUES(3,'2.25.57347251431944440822735535342883823044',1.79921767111779832845e+09,1,1,1,0,0.0,NULL,'ID-90817263','Zyxwv^Qponm','ACC-55443322','2026-01-01',NULL,NULL,NULL,NULL,0,0,0,0,0);
CREATE TABLE tallies (
	id INTEGER NOT NULL, 
	device VARCHAR NOT NULL, 
	outcome VARCHAR NOT NULL, 
	count INTEGER NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (device, outcome)
);
INSERT INTO "tallies" VALUES(1,'unnamed','graded',3);
CREATE INDEX ix_studies_on_disk ON studies (on_disk);
CREATE INDEX ix_results_revision_id ON results (revision_id);
CREATE INDEX ix_deliveries_result_id ON deliveries (result_id);
CREATE INDEX ix_deliveries_queue ON deliveries (state, destination, retry_at);
CREATE INDEX ix_studies_patient_id ON studies (patient_id);
CREATE INDEX ix_studies_wants_priors ON studies (wants_priors);
CREATE INDEX ix_studies_listed ON studies (listed);
CREATE INDEX ix_instances_patient_id ON instances (patient_id);
CREATE INDEX ix_revisions_patient_id ON revisions (patient_id);
CREATE INDEX ix_deliveries_uncommitted ON deliveries (uncommitted);
CREATE INDEX ix_studies_queue ON studies (waiting, turn, last_arrival);
CREATE INDEX ix_events_study_uid ON events (study_uid);
CREATE INDEX ix_events_time ON events (time);
COMMIT;
